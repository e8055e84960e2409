// The settings of this process.
#pragma once

#include "backends/backend.h"
#include "core/settings.h"

namespace tg {

// This process's variables, with warnings also for names that no backend has.
ParsedSettings environment_settings();

// What the settings say of every plan. They must outlive it.
Limits limits_from(const Settings& settings);

// For a command that times. A hint that moved would change what it is timing.
Status refuse_adapting(const Settings& settings);
// None unless the adaptive mode is on and forced.
SmHint forced_hint(const Settings& settings);

}  // namespace tg
