// Complex and integer products and triangles, on the real kernels. A tile of each input is widened
// to reals, and a complex A to the block matrix [re, -im; im, re].
#pragma once

#include "backends/backend.h"
#include "platform/cpu.h"
#include "platform/host_scratch.h"

namespace tg::cpu {

Prepared prepare_any_type(Isa isa, const Problem& problem, const Limits& limits,
                          HostScratch& scratch);

}  // namespace tg::cpu
