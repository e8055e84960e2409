// Runs the scan of an operator's tensors on a GPU. steps.h has the algorithm.
#include "check/gpu/non_finite.cuh"
#include "check/operators/steps.h"
#include "core/dependent_launch.cuh"

namespace tg::operators {
namespace {

static_assert(kPieceBytes == kScanWarpBytes);

struct State {
  Tally tally;
  TaskQueueState queue;
  uint32_t blocks_done;
};
static_assert(sizeof(State) == kStateBytes);

class Warps {
 public:
  static constexpr int kLanes = 32;

  __device__ explicit Warps(TaskQueueState& state) : queue_(state, false) {}

  template <typename Work>
  __device__ void step(int64_t pieces, Work work) {
    queue_.step(pieces, kScanWarps, [&](const Share& share) { work(share.first, share.stride); });
  }

  __device__ static int lane() { return threadIdx.x % kLanes; }
  __device__ static bool any(bool own) { return __any_sync(kWholeWarp, own); }
  __device__ static int64_t now_ns() { return tg::now_ns(); }
  __device__ static void flush_to_host() { __threadfence_system(); }

  template <typename Word>
  __device__ static Word fresh(const Word& word) {
    return __ldcg(&word);
  }
  __device__ static double load(Type type, const char* data, int64_t index) {
    return load_as<double>(type, data, index);
  }
  __device__ static uint32_t largest_in(const char* piece, int bytes, Type type) {
    return largest_in_piece(piece, bytes, type);
  }
  __device__ static void copy(char* to, const char* from, int bytes) {
    copy_piece(to, from, bytes);
  }

  __device__ static void keep_largest(uint32_t& total, uint32_t own) {
    own = warp_max(own);
    if (lane() == 0 && own > fresh(total)) atomicMax(&total, own);
  }
  __device__ static void keep_largest(uint64_t& total, uint64_t own) {
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
      own = max(own, __shfl_xor_sync(kWholeWarp, own, distance));
    if (lane() == 0 && own != 0) atomicMax(as_atomic(total), own);
  }
  __device__ static void add_up(uint64_t& total, uint64_t own) {
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
      own += __shfl_xor_sync(kWholeWarp, own, distance);
    if (lane() == 0 && own != 0) atomicAdd(as_atomic(total), own);
  }
  __device__ static bool replace(uint64_t& word, uint64_t expected, uint64_t next) {
    return atomicCAS(as_atomic(word), expected, next) == expected;
  }

 private:
  __device__ static unsigned long long* as_atomic(uint64_t& word) {
    return reinterpret_cast<unsigned long long*>(&word);
  }

  BlockTaskQueue queue_;
};

__device__ __noinline__ void read_tensors(const Task& task, const Tensor* tensors) {
  State& state = *static_cast<State*>(task.state);
  const Scan<Warps> scan(task, tensors, state.tally);
  Warps warps(state.queue);
  const bool has_report = scan.run(warps);
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&state.blocks_done, 1) == gridDim.x - 1))
    return;

  const uint32_t largest = Warps::fresh(state.tally.largest);
  __syncthreads();
  auto* const words = reinterpret_cast<uint32_t*>(&state);
  for (int i = threadIdx.x; i < kStateBytes / 4; i += kScanThreads) words[i] = 0;
  __threadfence();
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (has_report) __threadfence_system();
  scan.conclude(largest, has_report);
}

__device__ void scan_operator(const Task& task, const Tensor* tensors) {
  wait_for_previous_kernel();
  const Scan<Warps> scan(task, tensors, static_cast<State*>(task.state)->tally);
  // The earlier scans have ended, so every block comes to the same answer.
  const uint32_t bound = scan.proven_bound();
  if (bound == 0) return read_tensors(task, tensors);
  if (blockIdx.x == 0 && threadIdx.x == 0) scan.conclude(bound, false);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kScanThreads, 2)
    truegemm_scan_operator(const __grid_constant__ Arguments<kFewTensors> arguments) {
  scan_operator(arguments.task, arguments.tensors);
}

extern "C" __global__ void __launch_bounds__(kScanThreads, 2)
    truegemm_scan_long_operator(const __grid_constant__ Arguments<kMostTensors> arguments) {
  scan_operator(arguments.task, arguments.tensors);
}

}  // namespace tg::operators
