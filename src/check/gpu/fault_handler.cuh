// The slow path of the scan kernel, for a call that may have a fault or that needs more than the
// f32 checksums. It takes those of these steps that the call needs:
//
//   1. Find the columns whose f32 checksums fail, after reading A if its sums were remembered.
//      Compare checksums in f64, if the f32 checksums do not apply or met a non-finite input.
//      If D has small rows, compare checksums that are weighted by the rows' sizes.
//   2. Count the NaNs and Infs in D, or look for an input's NaN that has not reached it.
//   3. Recompute the suspect lines, and a sample of elements, in higher precision.
//   4. If that confirms a fault, make sure that the inputs did not change during the call.
//   5. Write the evidence and a capture to host memory.
//   6. Repair D.
//
// All of this runs in stream order, so the program cannot yet have reused the operands. Every block
// runs the same code, and a BlockTaskQueue divides the work among them.
//
// The steps are not inlined, so that their stack frames do not add up. With more than 1024 bytes of
// stack, the driver would wait for the whole GPU at the first launch, to reserve more.
#pragma once

#include "backends/general/tile.cuh"
#include "check/gpu/confirm.cuh"
#include "check/gpu/f64_checksum.cuh"
#include "check/gpu/remembered_sums.cuh"
#include "core/fingerprints.cuh"
#include "core/non_finite_inputs.h"

namespace tg {

static_assert(general::kThreads == kScanThreads);

// Returns the product with D column-major. If that takes a transpose, the result is a copy in
// shared memory, so every thread of the block must call it.
__device__ inline const Gemm& column_major_gemm(const Gemm& given) {
  __shared__ uint64_t memory[sizeof(Gemm) / sizeof(uint64_t)];
  auto& gemm = reinterpret_cast<Gemm&>(memory);
  if (given.problem.d.column_major()) return given;
  if (threadIdx.x == 0) {
    gemm = given;
    transpose(gemm.problem);
    gemm.operands = transposed(gemm.operands);
  }
  __syncthreads();
  return gemm;
}

class FaultHandler {
 public:
  // Every block gets the same outcome.
  struct Outcome {
    bool faulty = false;
    bool non_finite = false;
    bool repaired = false;
  };

  __device__ FaultHandler(const ScanParams& params, bool alone)
      : params_(params),
        task_(params.task),
        state_(*params.state),
        tasks_(state_.after, alone),
        f64_(params, column_major_gemm(params.gemm), !params.gemm.problem.d.column_major(),
             tasks_) {}

  // Takes steps 5 and 6, once the ScanState holds the counts of D and the recomputed elements.
  __device__ __noinline__ Outcome conclude() {
    const uint32_t answers = tasks_.decide<5>([&] { return judge(); });
    if (const uint32_t buffer = answers >> kBufferShift) capture(buffer - 1);
    const bool repairs = (answers & kWrong) != 0 && task_.repair && !lost_c(params_.gemm);
    return {(answers & kFaulty) != 0, (answers & kNonFinite) != 0, repairs && repair()};
  }

  // Takes all the steps, and then zeroes the vectors of the f32 checksums for the next call.
  __device__ __noinline__ Outcome run() {
    const bool in_f64 = task_.mode == CheckMode::f64_checksums;
    bool has_f64_sums = in_f64;
    if (params_.has_f32_checksums) compare_in_f32();
    if (in_f64) {
      if (!task_.compared_elsewhere) f64_.compare_output(true);
    } else if (can_use_f64_checksums() && decide_to_repeat_in_f64()) {
      f64_.sum_inputs();
      f64_.compare_output();
      has_f64_sums = true;
    }
    enum : uint32_t { kCount = 1, kSuspects = 2, kSkipped = 4, kSmallRows = 8, kNanMissing = 16 };
    const uint32_t flags = tasks_.decide<5>([&]() -> uint32_t {
      const bool d_is_finite = state_.largest[kMatrixD] < kInfiniteMagnitude;
      const bool must_count = scan_kernel_reads_d(task_.mode) || !d_is_finite;
      const bool nan_in_inputs =
          max(state_.largest[kMatrixA], state_.largest[kMatrixB]) > kInfiniteMagnitude ||
          state_.c.count[kNan] > 0;
      return (must_count ? kCount : 0) | (state_.suspects.count > 0 ? kSuspects : 0) |
             (state_.suspects.skipped != 0 || verifies_by_sample(task_.mode) ? kSkipped : 0) |
             (state_.small_rows != 0 ? kSmallRows : 0) |
             (nan_in_inputs && d_is_finite ? kNanMissing : 0);
    });
    if (flags == kSmallRows && has_f64_sums == in_f64 && can_use_f64_checksums())
      confirm_small_rows(in_f64);
    Outcome outcome;
    if (flags != 0 || always_samples(task_.mode)) {
      if ((flags & kCount) != 0) {
        tasks_.step(params_.lines.pieces(), kScanWarps,
                    [&](const Share& share) { count_non_finite(params_, share); });
      }
      if (!lost_c(params_.gemm)) {
        if ((flags & kSuspects) != 0) confirm_suspects(params_, tasks_);
        if ((flags & kNanMissing) != 0) confirm_missing_nans(has_f64_sums);
        // If the checksums covered every line, they have tested the precision too, so the sample is
        // tallied only if they did not.
        const bool skipped = (flags & kSkipped) != 0;
        if (skipped || always_samples(task_.mode)) confirm_sample(params_, tasks_, skipped);
      }
      if (!verifies_by_sample(task_.mode) && reads_product(params_.gemm) &&
          tasks_.decide([&] { return has_confirmed_fault(); })) {
        if (task_.f64_sums != nullptr) f64_.compare_inputs(has_f64_sums);
        if (task_.has_fingerprint) compare_fingerprints();
      }
      if (has_f64_sums && !in_f64)
        tasks_.by_threads(1, [&](int64_t) { discard_if_inputs_may_have_changed(); });
      outcome = conclude();
    }
    if (task_.floats > 0) tasks_.by_threads(task_.floats, [&](int64_t i) { task_.vectors[i] = 0; });
    return outcome;
  }

 private:
  enum : uint32_t { kFaulty = 1, kNonFinite = 2, kWrong = 4, kBufferShift = 3 };

  // One warp calls it. Returns the flags above, and what report_evidence() returns.
  __device__ __noinline__ uint32_t judge() const {
    Evidence evidence{};
    if (!gather_evidence(evidence)) return 0;
    evidence.reclassify_if_unexplained(params_.model);
    const bool wrong = evidence.fault.kind == Kind::wrong_result;
    const uint32_t buffer = threadIdx.x == 0 ? report_evidence(evidence) : 0;
    return kFaulty | (is_non_finite(evidence.fault.kind) ? kNonFinite : 0) | (wrong ? kWrong : 0) |
           buffer << kBufferShift;
  }

  __device__ __noinline__ void compare_in_f32() {
    const Comparison& comparison = params_.comparison.comparison;
    // Only this kernel's first steps set `failed_columns`, so all blocks take the same branch.
    const bool has_own_sums =
        task_.weights == WeightMode::read ||
        (task_.weights == WeightMode::remembered &&
         (params_.weight_header == nullptr || __ldcg(&state_.failed_columns) == 0));
    if (has_own_sums) return find_suspects(params_, comparison, comparison.product, tasks_);
    RememberedSums(params_, tasks_).compare_with_new_sums();
  }

  // Sets ScanState::changed if the fingerprint of the inputs is not what it was.
  __device__ __noinline__ void compare_fingerprints() {
    const Gemm& gemm = f64_.gemm();
    tasks_.by_threads(kInputSamples, [&](int64_t sample) {
      atomicSub(&state_.inputs.fingerprint, hash_of_input_sample(gemm, sample));
    });
    tasks_.by_threads(1, [&](int64_t) {
      if (__ldcg(&state_.inputs.fingerprint) != 0) state_.changed = 1;
    });
  }

  __device__ bool can_use_f64_checksums() const {
    return task_.f64_sums != nullptr && has_checksums(params_.gemm.problem) &&
           !lost_c(params_.gemm);
  }

  // Returns whether the f32 checksums skipped a line that the f64 ones may cover. If so, it clears
  // the suspects, which those will find again.
  __device__ bool decide_to_repeat_in_f64() {
    return tasks_.decide([&] {
      // A mask of -Inf in C would spoil the f64 sums as well.
      const bool again = state_.suspects.skipped != 0 && non_finite_classes(state_.c) == 0;
      __syncwarp();
      if (again && threadIdx.x == 0) state_.suspects = {};
      return again;
    });
  }

  // Checks D again with each row weighted by its size. Unless that finds a wrong element, it leaves
  // no trace in the verdict, which the first checksums have already given.
  __device__ __noinline__ void confirm_small_rows(bool in_f64) {
    const int64_t start_ns = now_ns();
    if (in_f64) f64_.save_sums();
    f64_.sum_inputs_by_row_size();
    f64_.compare_output();
    confirm_suspects(params_, tasks_);
    if (in_f64) f64_.restore_sums();
    tasks_.by_threads(1, [&](int64_t) {
      state_.suspects.skipped = 0;
      if (state_.recomputed.wrong > 0) return;
      state_.suspects = {};
      state_.recomputed = {};
      pay_for_small_rows(*params_.shared, start_ns);
    });
  }

  // An input holds a NaN and D has none, so this recomputes some elements that it should reach.
  __device__ __noinline__ void confirm_missing_nans(bool has_f64_sums) {
    const auto confirm = [&](const Position& at) { confirm_element(params_, at, 0, false); };
    tasks_.by_warps(1, [&](int64_t) {
      if (state_.c.count[kNan] > 0)
        confirm(position_of(params_.gemm.problem, ~state_.c.inverted_first[kNan]));
    });
    if (has_f64_sums) f64_.for_elements_with_bad_inputs(confirm);
  }

  // Returns whether recomputing found a wrong element or a suspect precision.
  __device__ bool has_confirmed_fault() const {
    return state_.recomputed.wrong > 0 || state_.recomputed.tally.suspect();
  }

  // A NaN has spoiled the sums from before the call, so they cannot show that the inputs stayed the
  // same. Another stream that wrote an input would make most lines fail, but would not produce a
  // NaN. If the errors fit that pattern, they are not reported.
  __device__ void discard_if_inputs_may_have_changed() const {
    const auto& [p, operands] = params_.gemm;
    if (2 * int64_t{state_.suspects.count} <= f64_.lines()) return;
    const Position at = position_of(p, unpack_index(state_.recomputed.worst));
    if (state_.recomputed.wrong == 0 || is_finite(number_at(p.d, operands.d, at)))
      state_.recomputed = {};
  }

  // One warp calls it. Returns whether there is a fault, and if so fills in `evidence`.
  __device__ __noinline__ bool gather_evidence(Evidence& evidence) const {
    const Gemm& gemm = params_.gemm;
    const Recomputed& found = state_.recomputed;
    const NonFinite kind = class_to_report(state_.d, state_.c);
    if (threadIdx.x == 0) report_coverage();
    if (state_.changed != 0 || (!has_confirmed_fault() && kind == kNonFiniteClasses)) return false;

    Fault& fault = evidence.fault;
    uint64_t ordinal = 0;
    if (found.wrong > 0) {
      ordinal = unpack_index(found.worst);
      fault.elements = found.wrong;
      fault.rows = {~found.inverted_first[0], found.end[0]};
      fault.cols = {~found.inverted_first[1], found.end[1]};
    } else if (kind != kNonFiniteClasses) {
      ordinal = ~state_.d.inverted_first[kind];
      fault.kind = kind == kNan ? Kind::nan : Kind::inf;
      fault.elements = static_cast<int64_t>(state_.d.count[kind]);
    } else {
      ordinal = unpack_index(found.least_precise);
      fault.kind = Kind::precision_suspect;
      fault.elements = found.tally.imprecise;
    }
    fault.suspect_rows = state_.suspects.count;
    fault.confirmed_rows = __popc(found.lines);
    Position at = position_of(gemm.problem, ordinal);
    if (gemm.problem.shares_d())
      at.batch = min(group_of(gemm, at.row, at.col), gemm.problem.batch - 1);
    const NonFiniteInputs own = non_finite_inputs_at(gemm, at, threadIdx.x, 32);
    evidence.inputs = {warp_or(own.a), warp_or(own.b),     own.c,
                       own.bias,       warp_or(own.scale), own.aux};
    evidence.classes_in_d = non_finite_classes(state_.d);
    evidence.exact = exact_element(gemm, at);
    const Number got = number_at(gemm.problem.d, gemm.operands.d, at);
    evidence.describe(at, got, params_.model);
    if (found.wrong > 0 && !evidence.exact.inputs_finite()) {
      fault.bound = 0;
    } else if (found.wrong > 0 && params_.model.accepts(evidence.exact, got)) {
      // It is the bound for long sums that was exceeded, and the score says by how much.
      fault.bound = (got - evidence.exact.value).size() / (unpack_score(found.worst) - 1);
    }
    if (fault.kind == Kind::precision_suspect)
      fault.bound = usual_limit_at(params_, at, evidence.exact);
    if (lost_c(gemm)) evidence.allow_for_lost_c(state_.c);
    return true;
  }

  // Here and below the report is written with plain stores, because not every system supports
  // atomics on host memory.
  __device__ void report_coverage() const {
    volatile ScanReport& report = *params_.report;
    const Suspects& suspects = state_.suspects;
    const bool lost = lost_c(params_.gemm);
    uint32_t confirmed = 0;
    for (const unsigned long long suspect : suspects.worst)
      confirmed += suspect != 0 && !lost ? 1 : 0;
    const bool sampled = (suspects.skipped != 0 || verifies_by_sample(task_.mode)) &&
                         (lost || !samples_all(params_));
    if (suspects.count > 0) report.suspects = suspects.count;
    if (sampled || (suspects.count > confirmed && !has_confirmed_fault())) report.partial = 1;
    if (suspects.count > 0 && lost) report.needed_c = 1;
    if (state_.changed != 0) report.changed = 1;
  }

  // Writes the evidence to the report, and claims a capture buffer. One thread calls it. Returns
  // the index of the buffer plus 1, or 0 if no capture is to be made.
  __device__ __noinline__ uint32_t report_evidence(const Evidence& evidence) const {
    SharedDeviceState& shared = *params_.shared;
    const volatile HostControl& control = *params_.control;
    const Kind kind = evidence.fault.kind;
    const bool overflow =
        is_non_finite(kind) && evidence.overflow_like() && may_be_loss_scaled(params_.gemm.problem);
    // A NaN or an Inf in the call right after an f16 overflow is taken to have spread from there,
    // and gets no capture of its own.
    const bool propagated = is_non_finite(kind) && shared.last_overflow_sequence != 0 &&
                            params_.sequence - shared.last_overflow_sequence == 1;
    if (overflow || propagated) shared.last_overflow_sequence = params_.sequence;
    // The host may still be reading the evidence of an earlier replay.
    if (static_cast<volatile ScanReport*>(params_.report)->faults_read != state_.faults) return 0;

    params_.report->evidence = evidence;
    params_.report->buffer = 0;
    const int buffer = overflow ? kOverflowBuffer : kFaultBuffer;
    const uint32_t freed = control.buffers_freed[buffer];
    if (propagated || (control.kinds_to_capture >> static_cast<int>(kind) & 1) == 0 ||
        atomicCAS(&shared.buffers_taken[buffer], freed, freed + 1) != freed) {
      return 0;
    }
    const Position& at = evidence.fault.at;
    state_.fault_at = ordinal_of(params_.gemm.problem, at);
    params_.report->buffer = 1 + buffer;
    return 1 + buffer;
  }

  __device__ __noinline__ void capture(int buffer) {
    const Gemm& gemm = params_.gemm;
    char* const memory = params_.capture_buffers + buffer * params_.capture_bytes;
    tasks_.step(INT32_MAX, kScanThreads, [&](const Share& share) {
      const Excerpt excerpt = excerpt_of(gemm, position_of(gemm.problem, state_.fault_at),
                                         params_.capture_bytes - kCaptureHeaderBytes);
      if (share.first == 0) *reinterpret_cast<Excerpt*>(memory) = excerpt;
      for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
        const Excerpt::Block block = excerpt.block(gemm, tensor);
        char* const to = memory + kCaptureHeaderBytes + excerpt.offset(gemm, tensor);
        for (int64_t i = share.first; i < block.elements(); i += share.stride)
          store_number(block.operand.type, to, i,
                       number_at(block.operand, block.data, block.position(i)));
      }
      __threadfence_system();
    });
  }

  __device__ __noinline__ void recompute_in_f64() {
    const Gemm& gemm = params_.gemm;
    const int64_t tiles = general::tile_count(gemm.problem);
    tasks_.step(tiles, 1, [&](const Share& share) {
      for (int64_t tile = share.first; tile < tiles; tile += share.stride)
        general::multiply_tile<double>(gemm, tile);
    });
  }

  // Computes D again, and returns whether the new D passes the check.
  __device__ __noinline__ bool repair() {
    recompute_in_f64();
    tasks_.by_threads(1, [&](int64_t) {
      state_.recomputed = {};
      if (can_use_f64_checksums()) state_.suspects = {};
    });
    if (can_use_f64_checksums()) {
      f64_.sum_inputs();
      f64_.compare_output();
    }
    confirm_suspects(params_, tasks_);
    confirm_sample(params_, tasks_, false);
    return tasks_.decide([&] { return state_.recomputed.wrong == 0; }) != 0;
  }

  const ScanParams& params_;
  const ScanTask& task_;
  ScanState& state_;
  BlockTaskQueue tasks_;
  F64Checksum f64_;
};

}  // namespace tg
