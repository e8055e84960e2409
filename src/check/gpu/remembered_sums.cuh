// Computes the sums x A that a check remembers from call to call, inside the scan kernel.
// weight_table.h has the idea. Every block must call the same functions of RememberedSums, which
// are steps of a BlockTaskQueue.
#pragma once

#include "check/gpu/block_task_queue.cuh"
#include "check/gpu/checksum_gemv.cuh"
#include "check/gpu/compare.cuh"
#include "check/gpu/fingerprint.cuh"

namespace tg {

static_assert(kGemvThreads == kScanThreads);

// The scan kernel has this one copy of the code for all its jobs.
__device__ __noinline__ inline void checksum_gemv_in_scan(const GemvJob& job, uint32_t seed,
                                                          uint32_t block) {
  checksum_gemv({job, seed, block});
  __syncthreads();
}

// Compares the f32 checksums, with (x A) B in `products`, and searches for small rows. It leaves
// what it finds in the ScanState.
__device__ __noinline__ inline void find_suspects(const ScanParams& params,
                                                  const Comparison& comparison,
                                                  const Sums& products, BlockTaskQueue& tasks) {
  ScanState& state = *params.state;
  const int64_t columns = comparison.columns();
  const uint32_t seed = params.comparison.search_seed.now();
  tasks.by_threads(columns + comparison.search.rows(), [&](int64_t i) {
    if (i < columns) {
      const float excess = excess_of_column(comparison, products, i);
      if (isnan(excess)) state.suspects.skipped = 1;
      if (excess > 1) state.suspects.flag(i, excess);
    } else if (is_small_row(comparison, comparison.search.start(i - columns, seed))) {
      if (params.weight_header != nullptr) params.weight_header->may_have_small_rows = 1;
      if (can_afford_small_rows(*params.shared)) state.small_rows = 1;
    }
  });
}

class RememberedSums {
 public:
  __device__ RememberedSums(const ScanParams& params, BlockTaskQueue& tasks)
      : params_(params),
        weights_(params.weights),
        header_(params.weight_header),
        state_(*params.state),
        tasks_(tasks) {}

  // Runs before the call, when the remembered sums are out of date. If they have no place, the call
  // uses its own copy.
  __device__ __noinline__ void refresh() {
    sum(weights_.a);
    if (header_ == nullptr) return;
    remember(true);
    // The call's own copy must be zero, because a clean call does not clear it.
    tasks_.by_threads(
        weights_.k, [&](int64_t i) { weights_.a.out.weighted[i] = weights_.a.out.squares[i] = 0; });
  }

  // Runs after the call, when the remembered sums have not cleared it. It reads A and B again, and
  // leaves in the ScanState what a check without remembered sums would have left.
  __device__ __noinline__ void compare_with_new_sums() {
    tasks_.by_threads(1, [&](int64_t) {
      // This makes the host read A at the next calls, until A has stayed the same for a while.
      if (state_.failed_columns != 0 && state_.unfit_sums == 0) state_.fingerprint = 0;
      *weights_.a.largest = 0;
    });
    sum(weights_.a);
    remember(false);
    sum(weights_.b);
    if (weights_.d.blocks() > 0) sum(weights_.d);
    if (weights_.bias.blocks() > 0) sum(weights_.bias);
    find_suspects(params_, weights_.comparison, weights_.b.out, tasks_);
  }

 private:
  __device__ void sum(const GemvJob& job) {
    const int64_t blocks = job.blocks();
    tasks_.step(blocks, 1, [&](const Share& share) {
      for (int64_t block = share.first; block < blocks; block += share.stride)
        checksum_gemv_in_scan(job, params_.task.seed.now(), blocks - 1 - block);
    });
  }

  __device__ __noinline__ void remember(bool may_have_small_rows) {
    if (header_ == nullptr) return;
    tasks_.step(ceil_div(weights_.k, kScanThreads), 1, [&](const Share& share) {
      for (int64_t i = share.first * kScanThreads + threadIdx.x; i < weights_.k;
           i += share.stride * kScanThreads) {
        weights_.remembered.weighted[i] = __ldcg(weights_.a.out.weighted + i);
        weights_.remembered.squares[i] = __ldcg(weights_.a.out.squares + i);
      }
      if (share.first != 0) return;
      const uint32_t fingerprint = fingerprint_of(weights_.a.watched());
      if (threadIdx.x != 0) return;
      header_->tag = tag_for(params_.task.seed.now(), fingerprint);
      header_->largest = __ldcg(weights_.a.largest);
      header_->may_have_small_rows = may_have_small_rows ? 1 : 0;
    });
  }

  const ScanParams& params_;
  const WeightTask& weights_;
  WeightHeader* header_;
  ScanState& state_;
  BlockTaskQueue& tasks_;
};

// Every thread of the scan kernel before the call runs this. Each block decides for itself, since
// any of them can do all the tasks.
__device__ __noinline__ inline void refresh_if_out_of_date(const ScanParams& params) {
  if (const WeightHeader* header = params.weight_header) {
    const uint32_t tag = __ldcg(&header->tag);
    const uint32_t fingerprint = fingerprint_of(params.weights.a.watched());
    const bool is_valid =
        __syncthreads_or(threadIdx.x == 0 && tag == tag_for(params.task.seed.now(), fingerprint));
    if (blockIdx.x + threadIdx.x == 0) {
      if (!params.captured) params.state->fingerprint = fingerprint;
      if (is_valid) atomicMax(params.weights.a.largest, __ldcg(&header->largest));
    }
    if (is_valid) return;
  }
  BlockTaskQueue tasks(params.state->before, false);
  RememberedSums(params, tasks).refresh();
}

}  // namespace tg
