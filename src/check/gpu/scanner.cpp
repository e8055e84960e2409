#include "check/gpu/scanner.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <utility>

#include "backends/general/tiles.h"
#include "check/explain.h"
#include "check/options.h"

namespace tg {
namespace {

using cuda::driver;

constexpr const char* kReserving = "reserving memory for the GPU checks";

// The driver holds about a thousand launches for each stream, so graphs may have most of these.
constexpr int kSlots = 24000;
constexpr int64_t kStateBytes = 6 * kMiB;
static_assert(kSlots * sizeof(ScanState) + sizeof(Commons) <= kStateBytes);
constexpr int64_t kKernelBytes = 4 * kMiB;

ScanLines lines_of(const Problem& problem, const Operand& operand, const void* data) {
  const int64_t size = size_of(operand.type);
  ScanLines lines{.data = data,
                  .line_bytes = (operand.column_major() ? problem.m : problem.n) * size,
                  .lines = operand.column_major() ? problem.n : problem.m,
                  .batches = problem.shares_d() ? 1 : problem.batch,
                  .line_stride = operand.leading_dimension() * size,
                  .batch_stride = operand.batch_stride * size};
  if (lines.line_stride == lines.line_bytes) {
    lines.line_bytes *= std::exchange(lines.lines, 1);
    if (lines.batch_stride == lines.line_bytes) lines.line_bytes *= std::exchange(lines.batches, 1);
  }
  return lines;
}

template <typename T>
T read(T& field) {
  return std::atomic_ref(field).load(std::memory_order_acquire);
}

}  // namespace

// On a full GPU it makes do with less, and in the end with none: calls are then still scanned.
Status GpuScanner::reserve_device_memory(int64_t bytes) {
  void* memory = nullptr;
  for (bytes -= kKernelBytes; bytes >= kStateBytes && driver().allocate(&memory, bytes) != 0;)
    bytes = bytes > kStateBytes ? std::max(bytes / 2, kStateBytes) : 0;
  if (bytes < kStateBytes) {
    const Result<MappedMemory> on_host = map_host_memory(kStateBytes, kReserving);
    TG_TRY(on_host);
    memory = on_host->device;
  } else {
    TG_TRY(zero_now(memory, bytes, kReserving));
    const int64_t vector_bytes = (bytes - kStateBytes) / 3 / 256 * 256;
    char* const after_states = static_cast<char*>(memory) + kStateBytes;
    vectors_.assign(after_states, vector_bytes);
    scratch_.assign(after_states + vector_bytes, bytes - kStateBytes - vector_bytes);
  }
  states_ = static_cast<ScanState*>(memory);
  commons_ = reinterpret_cast<Commons*>(states_ + kSlots);
  return {};
}

Result<std::unique_ptr<GpuScanner>> GpuScanner::create(const Gpu& gpu, const Sizes& sizes) {
  const OutsideCapture outside_capture;
  auto scanner = std::make_unique<GpuScanner>();
  scanner->kernel_ = gpu.kernel("truegemm_scan");
  scanner->gpu_ = &gpu;
  constexpr size_t kReportBytes = kSlots * sizeof(ScanReport);
  const Result<MappedMemory> reports = map_host_memory(kReportBytes + sizeof(Desk), kReserving);
  TG_TRY(reports);
  scanner->reports_ = *reports;
  scanner->desk_ = {reports->host + kReportBytes, reports->device + kReportBytes};
  reinterpret_cast<Desk*>(scanner->desk_.host)->hold_us =
      static_cast<uint32_t>(sizes.hold_ms * 1000);
  // Without these there are only no captures.
  if (const Result<MappedMemory> stages = map_host_memory(kStages * sizes.stage_bytes, kReserving);
      stages.ok()) {
    scanner->stages_ = *stages;
    scanner->stage_bytes_ = sizes.stage_bytes;
  }
  TG_TRY(scanner->reserve_device_memory(sizes.device_bytes));
  scanner->free_.resize(kSlots);
  std::iota(scanner->free_.begin(), scanner->free_.end(), 0);
  return scanner;
}

std::optional<GpuScanner::Slot> GpuScanner::acquire(cuda::Stream stream) {
  constexpr int kMostCaptured = kSlots - 8192;
  CheckMemory::Lane lane{reinterpret_cast<uintptr_t>(stream), capture_id(stream)};
  // A stream's id, unlike its handle, is never reused.
  unsigned long long id = 0;
  if (lane.capture == 0 && driver().stream_id(stream, &id) != 0) return std::nullopt;
  if (lane.capture == 0) lane.stream = id;
  const std::lock_guard lock(mutex_);
  if (free_.empty() || (lane.capture != 0 && captured_ == kMostCaptured)) return std::nullopt;
  captured_ += lane.capture != 0 ? 1 : 0;
  const Slot slot{free_.front(), ++turn_, lane};
  free_.pop_front();
  return slot;
}

void GpuScanner::release(const Slot& slot) {
  reinterpret_cast<ScanReport*>(reports_.host)[slot.index] = {};
  vectors_.release(slot.vectors);
  scratch_.release(slot.scratch);
  const std::lock_guard lock(mutex_);
  free_.push_back(slot.index);
}

Status GpuScanner::before_call(const Slot& slot, const Gemm& gemm, cuda::Stream stream,
                               const ScanTask& task) const {
  // Every C is counted, not only one that the call overwrites: that is how a mask is recognised.
  if (!task.read_c && !task.wide_first) return {};
  ScanParams params{.before = true, .task = task, .gemm = gemm};
  params.lines = lines_of(gemm.problem, gemm.problem.c, gemm.operands.c);
  return enqueue(params, slot, stream);
}

Status GpuScanner::after_call(const Slot& slot, const Gemm& gemm, cuda::Stream stream,
                              const ScanTask& task) const {
  ScanParams params{.task = task, .gemm = gemm};
  auto& [p, operands] = params.gemm;
  if (overwrites_c(gemm)) {
    operands.c = task.c_copy;
    p.c = packed_c(p);
  }
  params.lines = lines_of(p, p.d, operands.d);
  if (task.own_arithmetic) p.narrow_reduction = false;
  params.model = ErrorModel(p);
  return enqueue(params, slot, stream);
}

Status GpuScanner::abandon(const Slot& slot, cuda::Stream stream, const ScanTask& task) const {
  // An inquiry into nothing clears what before_call() left, and reports that the slot is free.
  ScanParams params{.task = {.by_sample = true, .vectors = task.vectors, .floats = task.floats},
                    .lines = {.line_bytes = 1}};
  return enqueue(params, slot, stream);
}

Status GpuScanner::enqueue(ScanParams& params, const Slot& slot, cuda::Stream stream) const {
  params.state = states_ + slot.index;
  params.report = reinterpret_cast<ScanReport*>(reports_.device) + slot.index;
  params.captured = slot.captured();
  params.turn = slot.turn;
  params.desk = reinterpret_cast<const Desk*>(desk_.device);
  params.commons = commons_;
  params.stages = stages_.device;
  params.stage_bytes = stage_bytes_;

  // Behind a fused scan there is nearly always nothing to do, and few blocks do it soonest. They
  // are slow to count the NaNs of a large D, so once there has been a fault, more are sent.
  constexpr int64_t kFewBlocks = 2;
  const ScanTask& task = params.task;
  const int64_t sms = gpu_->properties().sm_count;
  const bool verified = task.samples > 0;
  int64_t most = 3 * sms;
  if (task.seen && !task.wide_first && !params.before)
    most = verified || has_had_fault_ ? sms : kFewBlocks;
  // Confirming takes a warp for each element of a line, and the wide checksums one for a few lines.
  const Problem& p = params.gemm.problem;
  int64_t warps = params.lines.pieces();
  if (verified && (!params.before || task.wide_first))
    warps = std::max({warps, p.m * p.batch, p.n * p.batch, p.k / 8, int64_t{task.samples}});
  return launch(kernel_,
                {.blocks = std::clamp<int64_t>(ceil_div<int64_t>(warps, kScanWarps), 1, most),
                 .threads = kScanThreads,
                 .shared_bytes = task.repair && !params.before ? general::kSharedBytes : 0,
                 .overlap = gpu_->properties().hopper()},
                stream, params);
}

GpuScanner::Progress GpuScanner::progress(const Slot& slot) const {
  ScanReport& report = reinterpret_cast<ScanReport*>(reports_.host)[slot.index];
  Progress progress{.scans = read(report.scans)};
  if (progress.scans == 0) return progress;
  const auto largest = [&](Matrix matrix) {
    return std::bit_cast<double>(uint64_t{read(report.largest[matrix])} << 32);
  };
  return {.scans = progress.scans,
          .faults = read(report.faults),
          .repairs = read(report.repairs),
          .suspects = read(report.suspects),
          .partial = read(report.partial) != 0,
          .needed_c = read(report.needed_c) != 0,
          .changed = read(report.changed) != 0,
          .largest = {largest(kMatrixA), largest(kMatrixB), largest(kMatrixD)}};
}

Fault GpuScanner::fault(const Slot& slot, const Problem& problem) const {
  return explain(ErrorModel(problem),
                 reinterpret_cast<const ScanReport*>(reports_.host)[slot.index].evidence);
}

std::optional<GpuScanner::Staged> GpuScanner::staged(const Slot& slot) const {
  const int stage = reinterpret_cast<const ScanReport*>(reports_.host)[slot.index].stage;
  if (stage == 0) return std::nullopt;
  const char* memory = stages_.host + (stage - 1) * stage_bytes_;
  return Staged{*reinterpret_cast<const Excerpt*>(memory), memory + kStageHeaderBytes};
}

void GpuScanner::acknowledge(const Slot& slot, const Progress& progress) {
  has_had_fault_ = true;
  ScanReport& report = reinterpret_cast<ScanReport*>(reports_.host)[slot.index];
  if (const int stage = std::exchange(report.stage, 0); stage != 0)
    ++std::atomic_ref(reinterpret_cast<Desk*>(desk_.host)->stages_freed[stage - 1]);
  std::atomic_ref(report.faults_read) = progress.faults;
}

void GpuScanner::capture_kinds(uint32_t kinds) const {
  std::atomic_ref(reinterpret_cast<Desk*>(desk_.host)->kinds_to_capture) =
      stage_bytes_ > 0 ? kinds : 0;
}

void GpuScanner::finish_round() const {
  ++std::atomic_ref(reinterpret_cast<Desk*>(desk_.host)->rounds);
}

}  // namespace tg
