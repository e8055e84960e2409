// The last tier, which multiplies in f32 without tensor cores. It gets what the guard has rejected
// twice, such as products with a NaN, and so is written to be short rather than as fast as sgemm.
#include "backends/hopper/split/epilogue.cuh"
#include "backends/hopper/split/source.cuh"

namespace tg::hopper::split {
namespace {

// Sums 16 terms at a time in `part`, which starts from the rounding error of the last addition to
// `sums`, as in Kahan's summation. So the error does not grow with k.
__device__ __forceinline__ void add_segment(WarpSums& sums, WarpSums& part, const float* a,
                                            const float* b, int terms) {
#pragma unroll 1
  for (int first = 0; first < terms; first += 16) {
#pragma unroll 1
    for (int next = 0; next < 16; next += 4) {
      // Half of the lanes take the terms in another order, which avoids bank conflicts.
      const int term = first + (next ^ (threadIdx.x & 2) * 2);
      const Quad of_b[2] = {quad_at(b + column_of_quad(0) * kPlainPitch + term),
                            quad_at(b + column_of_quad(1) * kPlainPitch + term)};
#pragma unroll
      for (int i = 0; i < 2 * kQuads; ++i) {
        const int quad = i / 4 * 2;
        const Quad of_a = quad_at(a + (row_of_quad(quad) + i % 4) * kPlainPitch + term);
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          float& sum = part.values[index_in(quad + j % 2, i % 4)];
          sum = fmaf(of_a.at[j / 2], of_b[j % 2].at[j / 2], sum);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i) {
      const float sum = sums.values[i] + part.values[i];
      const float error = part.values[i] - (sum - sums.values[i]);
      sums.values[i] = sum;
      part.values[i] = isfinite(error) ? error : 0;
    }
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kPlainThreads, 1)
    truegemm_split_plain(const __grid_constant__ ProductParams params) {
  extern __shared__ __align__(16) float strips[];
  const Panel& panel = params.panel;
  const int warp = threadIdx.x / 32;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const Duty duty = duty_of(Tier::plain, panel);
  if (duty == Duty::nothing) return;
  const int inner = panel.sources[0].strips();
  const int outer = panel.sources[1].strips();
  for (int index = blockIdx.x; index < panel.tiles(); index += gridDim.x) {
    const TileIndex tile{index / inner / outer, index / inner % outer, index % inner};
    const uint32_t warps = warps_on_duty(Tier::plain, duty, panel, tile);
    if (warps == 0) continue;
    const Epilogue epilogue(params, tile, warp);
    const bool computes = (warps >> warp & 1) != 0 && !epilogue.is_empty();
    WarpSums sums;
    WarpSums part;
    sums.clear();
    part.clear();
    for (int segment = 0; segment < panel.segments(); ++segment) {
      __syncthreads();
#pragma unroll 1
      for (int line = 0; line < 2 * kSide; line += kSplitLines) {
        const int first = (line < kSide ? tile.inner : tile.outer) * kSide + line % kSide;
        load_piece<kPlainPitch>(panel.sources[line / kSide], tile.batch, first, segment,
                                strips + line * kPlainPitch);
      }
      __syncthreads();
      const int terms =
          min(panel.sources[0].terms - panel.sources[0].first_term(segment), kSegment);
      if (computes)
        add_segment(sums, part, strips, strips + (kSide + 16 * warp) * kPlainPitch, terms);
    }
    if (computes) epilogue.finish(sums);
    __syncwarp();
  }
}

}  // namespace tg::hopper::split
