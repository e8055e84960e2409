// Reads a warp's 16 rows of a 16-bit C whose lines are aligned, for Form::with_c.
#pragma once

#include "backends/hopper/store.cuh"

namespace tg::hopper {

// A thread's elements of a Box lie 16 bytes apart, and loading them so would waste half of every
// sector. So each lane loads 16 adjacent bytes, and the four lanes of a row then exchange words.
class AddendReader {
 public:
  __device__ AddendReader(const Gemm& gemm, const Assignment& work) {
    const int first = 4 * own_column();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows_[half] =
          row_in<const uint16_t>(gemm.problem.c, gemm.operands.c, work, own_row(half)) + first;
      lengths_[half] = own_row(half) < work.outer.size() ? work.inner.size() - first : 0;
    }
  }

  // Starts to load the 64 columns from `first` on.
  __device__ __forceinline__ void request(int first) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = first + i / 2 * 32;
      loaded_[i] = column < lengths_[i % 2]
                       ? __ldcg(reinterpret_cast<const uint4*>(rows_[i % 2] + column))
                       : uint4{};
    }
  }

  // Returns the columns that were requested last.
  __device__ __forceinline__ Box take() const {
    Box box;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint4 four = loaded_[i];
      exchange(four.x, four.y, 1);
      exchange(four.z, four.w, 1);
      exchange(four.x, four.z, 2);
      exchange(four.y, four.w, 2);
      uint32_t* const words = box.words + i / 2 * 8 + i % 2;
      words[0] = four.x;
      words[2] = four.y;
      words[4] = four.z;
      words[6] = four.w;
    }
    return box;
  }

 private:
  // Transposes the 2 x 2 words of two lanes whose numbers differ in `bit`.
  __device__ __forceinline__ static void exchange(uint32_t& first, uint32_t& second, int bit) {
    const bool is_second = (threadIdx.x & bit) != 0;
    const uint32_t received = __shfl_xor_sync(0xffffffff, is_second ? first : second, bit);
    first = is_second ? received : first;
    second = is_second ? second : received;
  }

  const uint16_t* rows_[2];
  int lengths_[2];
  uint4 loaded_[4];
};

}  // namespace tg::hopper
