// Our kernels for CPUs. docs/cpu.md describes them.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/blocking.h"
#include "platform/cpu.h"

namespace tg::cpu {

Prepared prepare(const Problem& problem, const Limits& limits);

// For an instruction set that this CPU has.
Prepared prepare_for(Isa isa, const Problem& problem, const Limits& limits);

}  // namespace tg::cpu
