// All that follows a flag: screening again, confirming, gathering evidence, capturing and
// repairing. It happens in stream order, while the operands are still there.
#pragma once

#include "backends/general/tile.cuh"
#include "check/gpu/confirm.cuh"
#include "check/gpu/wide.cuh"
#include "core/taints.h"

namespace tg {

static_assert(general::kThreads == kScanThreads);

// The call with D column-major, in shared memory.
__device__ inline const Gemm& oriented(const Gemm& given) {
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

class Inquiry {
 public:
  // Every block ends with the same.
  struct Outcome {
    bool faulty = false;
    bool non_finite = false;
    bool repaired = false;
  };

  __device__ Inquiry(const ScanParams& params, bool alone)
      : params_(params),
        task_(params.task),
        state_(*params.state),
        crew_(state_.after, alone),
        wide_(params, oriented(params.gemm), !params.gemm.problem.d.column_major(), crew_) {}

  // For a scan that has already taken D's census.
  __device__ __noinline__ Outcome conclude() {
    enum : uint32_t { kFaulty = 1, kNonFinite = 2, kWrong = 4, kStageShift = 3 };
    const uint32_t answers = crew_.decide<5>([&]() -> uint32_t {
      Evidence evidence{};
      if (!gather(evidence)) return 0;
      const bool wrong =
          evidence.fault.kind == Kind::wrong_result || evidence.unexplained(params_.model);
      const uint32_t stage = threadIdx.x == 0 ? hand_over(evidence, wrong) : 0;
      return kFaulty | (is_non_finite(evidence.fault.kind) && !wrong ? kNonFinite : 0) |
             (wrong ? kWrong : 0) | stage << kStageShift;
    });
    if (const uint32_t stage = answers >> kStageShift) capture(stage - 1);
    const bool repairs = (answers & kWrong) != 0 && task_.repair && !lost_c(params_.gemm);
    return {(answers & kFaulty) != 0, (answers & kNonFinite) != 0, repairs && repair()};
  }

  __device__ __noinline__ Outcome run() {
    bool has_weights = task_.wide_first;
    if (task_.wide_first) {
      wide_.screen();
    } else if (can_screen() && crew_.decide([&] {
                 // A mask in C would spoil these sums as well.
                 const bool again = state_.screen.skipped != 0 && taint_of(state_.c) == 0;
                 __syncwarp();
                 if (again && threadIdx.x == 0) state_.screen = {};
                 return again;
               })) {
      wide_.expect();
      wide_.screen();
      has_weights = true;
    }
    enum : uint32_t { kCensus = 1, kSuspects = 2, kSkipped = 4 };
    const uint32_t flags = crew_.decide<3>([&]() -> uint32_t {
      const bool unseen = !task_.seen || state_.largest[kMatrixD] >= kInfiniteMagnitude;
      return (unseen ? kCensus : 0) | (state_.screen.suspects > 0 ? kSuspects : 0) |
             (state_.screen.skipped != 0 || task_.by_sample ? kSkipped : 0);
    });
    Outcome outcome;
    if (flags != 0 || task_.also_sample) {
      if ((flags & kCensus) != 0) {
        crew_.step(params_.lines.pieces(), kScanWarps,
                   [&](const Share& share) { take_census(params_, share); });
      }
      if (!lost_c(params_.gemm)) {
        if ((flags & kSuspects) != 0) confirm_suspects(params_, crew_);
        // Where the screen has seen every line, it has judged their precision too.
        const bool skipped = (flags & kSkipped) != 0;
        if (skipped || task_.also_sample) confirm_sample(params_, crew_, skipped);
      }
      if (task_.wide != nullptr && !task_.by_sample && reads_product(params_.gemm) &&
          crew_.decide([&] { return accuses(); }))
        wide_.compare_inputs(has_weights);
      if (has_weights && !task_.wide_first)
        crew_.by_threads(1, [&](int64_t) { allow_for_a_race(); });
      outcome = conclude();
    }
    crew_.by_threads(task_.floats, [&](int64_t i) { task_.vectors[i] = 0; });
    return outcome;
  }

 private:
  __device__ bool can_screen() const {
    return task_.wide != nullptr && task_.linear && !lost_c(params_.gemm);
  }

  __device__ bool accuses() const {
    return state_.recomputed.wrong > 0 || state_.recomputed.votes.suspect();
  }

  // A NaN has spoilt the sums from before the call, so it is not known that the inputs stayed the
  // same. A writer would have put most lines off, and would not have made a NaN.
  __device__ void allow_for_a_race() const {
    const auto& [p, operands] = params_.gemm;
    if (2 * int64_t{state_.screen.suspects} <= wide_.lines()) return;
    const Position at = position_of(p, ranked_index(state_.recomputed.worst));
    if (state_.recomputed.wrong == 0 || is_finite(number_at(p.d, operands.d, at)))
      state_.recomputed = {};
  }

  // By one warp. Returns whether there is a fault.
  __device__ __noinline__ bool gather(Evidence& evidence) const {
    const Gemm& gemm = params_.gemm;
    const Recomputed& found = state_.recomputed;
    const NonFinite kind = class_to_report(state_.d, state_.c);
    if (threadIdx.x == 0) report_coverage();
    if (state_.changed != 0 || (!accuses() && kind == kNonFiniteClasses)) return false;

    Fault& fault = evidence.fault;
    uint64_t ordinal = 0;
    if (found.wrong > 0) {
      ordinal = ranked_index(found.worst);
      fault.elements = found.wrong;
      fault.rows = {~found.not_first[0], found.end[0]};
      fault.cols = {~found.not_first[1], found.end[1]};
    } else if (kind != kNonFiniteClasses) {
      ordinal = ~state_.d.not_first[kind];
      fault.kind = kind == kNan ? Kind::nan : Kind::inf;
      fault.elements = static_cast<int64_t>(state_.d.count[kind]);
    } else {
      ordinal = ranked_index(found.least_precise);
      fault.kind = Kind::precision_suspect;
      fault.elements = found.votes.imprecise;
    }
    fault.suspect_rows = state_.screen.suspects;
    fault.confirmed_rows = __popc(found.lines);
    Position at = position_of(gemm.problem, ordinal);
    if (gemm.problem.shares_d())
      at.batch = min(group_of(gemm, at.row, at.col), gemm.problem.batch - 1);
    const Taints own = taints_at(gemm, at, threadIdx.x, 32);
    evidence.taints = {warp_or(own.a), warp_or(own.b), own.c, own.bias, own.scale};
    evidence.classes_in_d = taint_of(state_.d);
    evidence.exact = exact_element(gemm, at);
    evidence.describe(at, number_at(gemm.problem.d, gemm.operands.d, at), params_.model);
    if (fault.kind == Kind::precision_suspect)
      fault.bound = usual_limit_at(params_, at, evidence.exact);
    if (lost_c(gemm)) evidence.allow_for_lost_c(state_.c);
    return true;
  }

  // Plain stores, here and below: atomics on host memory are not available everywhere.
  __device__ void report_coverage() const {
    volatile ScanReport& report = *params_.report;
    const Screen& screen = state_.screen;
    const bool lost = lost_c(params_.gemm);
    uint32_t confirmed = 0;
    for (const unsigned long long suspect : screen.worst)
      confirmed += suspect != 0 && !lost ? 1 : 0;
    const bool sampled =
        (screen.skipped != 0 || task_.by_sample) && (lost || !samples_all(params_));
    if (screen.suspects > 0) report.suspects = screen.suspects;
    if (sampled || (screen.suspects > confirmed && !accuses())) report.partial = 1;
    if (screen.suspects > 0 && lost) report.needed_c = 1;
    if (state_.changed != 0) report.changed = 1;
  }

  // By one thread. Returns 1 + the stage that the capture goes to, or 0.
  __device__ __noinline__ uint32_t hand_over(const Evidence& evidence, bool wrong) const {
    Commons& commons = *params_.commons;
    const volatile Desk& desk = *params_.desk;
    const Kind kind = wrong ? Kind::wrong_result : evidence.fault.kind;
    const bool overflow =
        is_non_finite(kind) && evidence.overflow_like() && may_be_loss_scaled(params_.gemm.problem);
    const bool bred = is_non_finite(kind) && commons.last_overflowing != 0 &&
                      params_.turn - commons.last_overflowing == 1;
    if (overflow || bred) commons.last_overflowing = params_.turn;
    if (static_cast<volatile ScanReport*>(params_.report)->faults_read != state_.faults) return 0;

    params_.report->evidence = evidence;
    params_.report->stage = 0;
    const int stage = overflow ? kOverflowStage : kFaultStage;
    const uint32_t freed = desk.stages_freed[stage];
    if (bred || (desk.kinds_to_capture >> static_cast<int>(kind) & 1) == 0 ||
        atomicCAS(&commons.stages_taken[stage], freed, freed + 1) != freed) {
      return 0;
    }
    const Position& at = evidence.fault.at;
    state_.fault_at = ordinal_of(params_.gemm.problem, at);
    return params_.report->stage = 1 + stage;
  }

  __device__ __noinline__ void capture(int stage) {
    const Gemm& gemm = params_.gemm;
    char* const memory = params_.stages + stage * params_.stage_bytes;
    crew_.step(INT32_MAX, kScanThreads, [&](const Share& share) {
      const Excerpt excerpt = excerpt_of(gemm, position_of(gemm.problem, state_.fault_at),
                                         params_.stage_bytes - kStageHeaderBytes);
      if (share.first == 0) *reinterpret_cast<Excerpt*>(memory) = excerpt;
      for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
        const Excerpt::Block block = excerpt.block(gemm, tensor);
        char* const to = memory + kStageHeaderBytes + excerpt.offset(gemm, tensor);
        for (int64_t i = share.first; i < block.elements(); i += share.stride)
          store_number(block.operand.type, to, i,
                       number_at(block.operand, block.data, block.position(i)));
      }
      __threadfence_system();
    });
  }

  // Returns whether the new D passes.
  __device__ __noinline__ bool repair() {
    const Gemm& gemm = params_.gemm;
    const int64_t tiles = general::tile_count(gemm.problem);
    crew_.step(tiles, 1, [&](const Share& share) {
      for (int64_t tile = share.first; tile < tiles; tile += share.stride)
        general::multiply_tile<double>(gemm, tile);
    });
    crew_.by_threads(1, [&](int64_t) {
      state_.recomputed = {};
      if (can_screen()) state_.screen = {};
    });
    if (can_screen()) {
      wide_.expect();
      wide_.screen();
    }
    confirm_suspects(params_, crew_);
    confirm_sample(params_, crew_, false);
    return crew_.decide([&] { return state_.recomputed.wrong == 0; }) != 0;
  }

  const ScanParams& params_;
  const ScanTask& task_;
  ScanState& state_;
  Crew crew_;
  WideChecksum wide_;
};

}  // namespace tg
