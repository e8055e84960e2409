#include "backends/general/tile.cuh"

namespace tg::general {

#define TG_GENERAL(name, Real)                                                             \
  extern "C" __global__ void __launch_bounds__(kThreads, 3)                                \
      name(const __grid_constant__ Gemm gemm) {                                            \
    for (int64_t index = blockIdx.x; index < tile_count(gemm.problem); index += gridDim.x) \
      multiply_tile<Real>(gemm, index);                                                    \
  }

TG_GENERAL(truegemm_general_f32, float)
TG_GENERAL(truegemm_general_f64, double)

}  // namespace tg::general
