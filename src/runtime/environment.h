// The settings of this process.
#pragma once

#include "backends/backend.h"
#include "core/settings.h"

namespace tg {

// This process's variables, with warnings also for names that no backend has.
ParsedSettings environment_settings();

// What the settings say of every plan. They must outlive it.
Limits limits_from(const Settings& settings);

}  // namespace tg
