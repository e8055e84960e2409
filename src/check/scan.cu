// The last kernel behind a call. It finds NaN and Inf in D, and confirms what the checksums
// flagged. The last block to finish gathers the evidence, while the operands are still there, and
// tells the host.
#include "check/confirm.cuh"
#include "core/overlap.cuh"

namespace tg {
namespace {

// An element is not finite when all the bits of `exponent` are set. Adding `lowest` then carries
// into the sign bit, for all the elements of a word at once.
struct Pattern {
  uint32_t exponent;
  uint32_t lowest;
  uint32_t sign;
};

__device__ Pattern pattern_of(Type type) {
  switch (type) {
    case Type::f64:
      return {0x7ff00000, 0x00100000, 0x80000000};  // Of the high word.
    case Type::f32:
      return {0x7f800000, 0x00800000, 0x80000000};
    case Type::f16:
      return {0x7c007c00, 0x04000400, 0x80008000};
    case Type::bf16:
      return {0x7f807f80, 0x00800080, 0x80008000};
    case Type::e4m3:
      return {0x7f7f7f7f, 0x01010101, 0x80808080};
    default:
      return {0x7c7c7c7c, 0x04040404, 0x80808080};
  }
}

// Whether a warp's piece of a line may hold a non-finite value.
__device__ bool suspect_piece(const char* piece, int bytes, Type type) {
  const int lane = threadIdx.x % 32;
  const int size = size_of(type);
  const Pattern pattern = pattern_of(type);
  const int head = min(static_cast<int>(-reinterpret_cast<uintptr_t>(piece) % 16), bytes);
  const int chunks = (bytes - head) / 16;
  uint4 words[kScanWarpBytes / 16 / 32];
#pragma unroll
  for (int i = 0; i < kScanWarpBytes / 16 / 32; ++i) {
    const int chunk = 32 * i + lane;
    words[i] =
        chunk < chunks ? __ldg(reinterpret_cast<const uint4*>(piece + head) + chunk) : uint4{};
  }
  // Lanes 0 to 15 take the elements before the first chunk, and the others those after the last.
  const int edge = lane < 16 ? lane * size : head + 16 * chunks + (lane - 16) * size;
  const bool bad_edge =
      edge < (lane < 16 ? head : bytes) && !isfinite(load_as<double>(type, piece + edge, 0));
  const auto carry = [&](uint32_t word) { return (word & pattern.exponent) + pattern.lowest; };
  uint32_t even = 0;
  uint32_t odd = 0;
#pragma unroll
  for (const uint4& word : words) {
    even |= carry(word.x) | carry(word.z);
    odd |= carry(word.y) | carry(word.w);
  }
  return __any_sync(kWholeWarp,
                    bad_edge || ((type == Type::f64 ? odd : even | odd) & pattern.sign) != 0);
}

// `first` counts elements in storage order, padding left out.
__device__ void count_piece(const ScanParams& params, const char* piece, int bytes, int64_t first,
                            Census& census) {
  const Problem& p = params.gemm.problem;
  const bool by_columns = (params.of_c ? p.c : p.d).column_major();
  const int64_t length = by_columns ? p.m : p.n;
  const int64_t lines = by_columns ? p.n : p.m;
  // What lies beyond the last group was not written.
  const int64_t grouped_end = p.shares_d() ? params.gemm.range(p.grouped, p.batch - 1).end : 0;
  // Dividing once for the piece keeps a matrix that is all NaN affordable.
  int64_t along = (first + threadIdx.x % 32) % length;
  int64_t line = (first + threadIdx.x % 32) / length % lines;
  int64_t batch = (first + threadIdx.x % 32) / length / lines;
  for (int i = threadIdx.x % 32; i < bytes / size_of(params.lines.type); i += 32, along += 32) {
    for (; along >= length; along -= length) {
      if (++line == lines) line = 0, ++batch;
    }
    if (p.shares_d() && ((p.grouped == Axis::m) == by_columns ? along : line) >= grouped_end)
      continue;
    const auto value = load_as<double>(params.lines.type, piece, i);
    const unsigned long long not_ordinal =
        ~ordinal_of(p, {batch, by_columns ? along : line, by_columns ? line : along});
#pragma unroll
    for (int kind = 0; kind < kNonFiniteClasses; ++kind) {
      if (taint_of(value) != 1U << kind) continue;
      ++census.count[kind];
      census.not_first[kind] = max(census.not_first[kind], not_ordinal);
    }
  }
}

// Returns whether this thread added to `total`.
__device__ bool take_census(const ScanParams& params, Census& total) {
  const ScanLines& lines = params.lines;
  const int64_t warps = int64_t{gridDim.x} * kScanThreads / 32;
  const int64_t per_line = lines.pieces_per_line();
  const Operand& operand = params.of_c ? params.gemm.problem.c : params.gemm.problem.d;
  Census census{};
  for (int64_t index = (int64_t{blockIdx.x} * kScanThreads + threadIdx.x) / 32;
       index < lines.pieces(); index += warps) {
    const int64_t line = index / per_line;
    const int64_t offset = (index - line * per_line) * kScanWarpBytes;
    const int64_t batch = line / lines.lines;
    const char* piece = static_cast<const char*>(operand.base(lines.data, batch)) +
                        batch * lines.batch_stride +
                        (line - batch * lines.lines) * lines.line_stride + offset;
    const int bytes = static_cast<int>(min(lines.line_bytes - offset, int64_t{kScanWarpBytes}));
    if (suspect_piece(piece, bytes, lines.type)) {
      count_piece(params, piece, bytes, (line * lines.line_bytes + offset) / size_of(lines.type),
                  census);
    }
  }
#pragma unroll
  for (int kind = 0; kind < kNonFiniteClasses; ++kind) {
    if (census.count[kind] == 0) continue;
    atomicAdd(&total.count[kind], census.count[kind]);
    atomicMax(&total.not_first[kind], census.not_first[kind]);
  }
  return taint_of(census) != 0;
}

// By one thread. No fence, which would double a clean scan's time: the slot's next scan is a trip
// through the host away.
__device__ void publish_clean(const ScanParams& params, uint32_t scans) {
  if (params.captured) params.state->scans = scans + 1;
  static_cast<volatile ScanReport*>(params.report)->scans = scans + 1;
}

__device__ bool lost_c(const Gemm& gemm) {
  return gemm.operands.c == nullptr &&
         value_of<double>(gemm.operands.beta, gemm.problem.scalar_type) != 0;
}

// By one warp.
__device__ Evidence gather_evidence(const ScanParams& params, const ScanState& state,
                                    NonFinite kind) {
  const auto& [problem, operands] = params.gemm;
  const bool wrong = state.wrong.elements > 0;
  Evidence evidence{};
  evidence.at = position_of(
      problem, wrong ? ranked_index(state.wrong.worst) : ~__ldcg(&params.state->d.not_first[kind]));
  if (problem.shares_d()) {
    evidence.at.batch =
        min(group_of(params.gemm, evidence.at.row, evidence.at.col), problem.batch - 1);
  }
  evidence.got = load_as<double>(problem.d, operands.d, evidence.at);
  evidence.elements = wrong ? state.wrong.elements : __ldcg(&params.state->d.count[kind]);
  evidence.exact = exact_element(params.gemm, evidence.at, evidence.taints);
  if (lost_c(params.gemm)) allow_for_lost_c(evidence, state.c);
  evidence.suspect_lines = state.screen.suspects;
  evidence.wrong_lines = __popc(state.wrong.buckets);
  evidence.bound = params.model.bound(evidence.exact);
  return evidence;
}

// By one warp, after every block's atomics.
__device__ void publish(const ScanParams& params) {
  ScanState state{};
  for (int kind = 0; kind < kNonFiniteClasses; ++kind) {
    state.c.count[kind] = __ldcg(&params.state->c.count[kind]);
    state.d.count[kind] = __ldcg(&params.state->d.count[kind]);
  }
  state.screen = params.state->screen;
  state.wrong = {__ldcg(&params.state->wrong.elements), __ldcg(&params.state->wrong.buckets),
                 __ldcg(&params.state->wrong.worst)};
  const NonFinite kind = class_to_report(state.d, state.c);
  const bool faulty = kind != kNonFiniteClasses || state.wrong.elements > 0;
  const uint32_t faults = params.state->faults;
  const uint32_t scans = params.state->scans;
  const Evidence evidence =
      faulty && faults == 0 ? gather_evidence(params, state, kind) : Evidence{};
  uint32_t confirmed = 0;
  for (const unsigned long long suspect : state.screen.worst)
    confirmed += suspect != 0 && !lost_c(params.gemm) ? 1 : 0;
  __syncwarp();
  if (threadIdx.x != 0) return;

  // A captured scan goes on counting; any other leaves its slot fresh for the next call.
  const uint32_t new_faults = faults + (faulty ? 1 : 0);
  *params.state =
      params.captured ? ScanState{.scans = scans + 1, .faults = new_faults} : ScanState{};
  // Plain stores: atomics on host memory are not available everywhere.
  volatile ScanReport* report = params.report;
  if (state.screen.suspects > 0) report->suspects = state.screen.suspects;
  if (state.screen.skipped != 0 || (state.screen.suspects > confirmed && state.wrong.elements == 0))
    report->partial = 1;
  if (new_faults != faults) {
    if (faults == 0) params.report->first_fault = evidence;
    __threadfence_system();
    report->faults = new_faults;
  }
  // The host may give the slot to another stream as soon as it sees this.
  __threadfence_system();
  report->scans = scans + 1;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kScanThreads, 3)
    truegemm_scan(const __grid_constant__ ScanParams params) {
  ScanState& state = *params.state;
  let_next_kernel_start();
  if (blockIdx.x == 0 && 32 * threadIdx.x < sizeof state) {
    asm volatile(
        "prefetch.global.L2 [%0];" ::"l"(reinterpret_cast<char*>(&state) + 32 * threadIdx.x));
  }
  wait_for_previous_kernel();
  // Loaded together, since nearly all of a clean scan's time is latency.
  const uint32_t scans = state.scans;
  const bool saw_c = taint_of(state.c) != 0;
  const bool suspect = state.suspect != 0;
  const bool screened = state.screen.suspects + state.screen.skipped != 0;
  // With nothing to look at or to zero, the blocks need not even count each other.
  if (params.task.only_if_suspect && params.task.floats == 0 && !saw_c && !suspect) {
    if (blockIdx.x + threadIdx.x == 0) publish_clean(params, scans);
    return;
  }
  if (params.of_c) {
    if (value_of<double>(params.gemm.operands.beta, params.gemm.problem.scalar_type) != 0)
      take_census(params, state.c);
    return;
  }
  for (int64_t i = blockIdx.x * kScanThreads + threadIdx.x; i < params.task.floats / 4;
       i += gridDim.x * kScanThreads) {
    reinterpret_cast<float4*>(params.task.vectors)[i] = {};
  }
  if (screened && !lost_c(params.gemm)) confirm_suspects(params);
  const bool dirty = (!params.task.only_if_suspect || suspect) && take_census(params, state.d);
  const bool unclean = dirty || saw_c || suspect || screened;
  if (unclean) __threadfence();
  const int unclean_block = __syncthreads_or(unclean);
  if (threadIdx.x >= 32) return;

  // The low half counts blocks, and the high half those that leave something to look at.
  const uint32_t mine = 1 + (unclean_block != 0 ? 1 << 16 : 0);
  const uint32_t done =
      mine + __shfl_sync(kWholeWarp, threadIdx.x == 0 ? atomicAdd(&state.blocks_done, mine) : 0, 0);
  if (done % (1 << 16) != gridDim.x) return;
  if (done != gridDim.x) {
    __threadfence();
    publish(params);
  } else if (threadIdx.x == 0) {
    atomicSub(&state.blocks_done, gridDim.x);
    publish_clean(params, scans);
  }
}

}  // namespace tg
