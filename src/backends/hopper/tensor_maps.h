// Describes the operands to the TMA unit.
#pragma once

#include "backends/hopper/params.h"
#include "core/status.h"

namespace tg::hopper {

// Fills in the maps that the rest of `params` calls for.
Status encode_tensor_maps(GemmParams& params);

}  // namespace tg::hopper
