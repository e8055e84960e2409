#include "check/gpu_scanner.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "check/explain.h"

namespace tg {
namespace {

using cuda::check;
using cuda::driver;

// The driver holds about a thousand launches for each stream, so graphs may have most of these.
constexpr int kSlots = 32768;
constexpr int kMostCaptured = kSlots - 8192;

ScanLines lines_of(const Problem& problem, const Operand& operand, const void* data) {
  const int64_t size = size_of(operand.type);
  ScanLines lines{.data = data,
                  .type = operand.type,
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

}  // namespace

Result<std::unique_ptr<GpuScanner>> GpuScanner::create(const Gpu& gpu) {
  constexpr const char* kDoing = "reserving memory for the GPU scan";
  const OutsideCapture outside_capture;
  auto scanner = std::make_unique<GpuScanner>();
  scanner->kernel_ = gpu.kernel("truegemm_scan");
  scanner->gpu_ = &gpu;

  // Our own mapping, not the driver's: it must stay readable after the context is destroyed.
  const size_t report_bytes = kSlots * sizeof(ScanReport);
  void* reports =
      mmap(nullptr, report_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reports == MAP_FAILED) return Status(Code::out_of_memory, text("{} failed", kDoing));
  // After a fork, copy-on-write could part our pages from the ones that the GPU writes.
  madvise(reports, report_bytes, MADV_DONTFORK);
  void* mapped = nullptr;
  void* states = nullptr;
  TG_TRY(
      check(driver().register_host(reports, report_bytes, cuda::kRegisterPortableMapped), kDoing));
  TG_TRY(check(driver().mapped_address(&mapped, reports, 0), kDoing));
  TG_TRY(check(driver().allocate(&states, kSlots * sizeof(ScanState)), kDoing));

  // Without these, calls are still scanned.
  constexpr size_t kVectorBytes = ChecksumMemory::kFloats * sizeof(float);
  void* vectors = nullptr;
  if (driver().allocate(&vectors, kVectorBytes) != 0) vectors = nullptr;
  scanner->checksum_memory_.emplace(static_cast<float*>(vectors));

  // On a stream of its own, so that this one wait is for nothing of the program's.
  cuda::Stream stream = nullptr;
  TG_TRY(check(driver().create_stream(&stream, cuda::kStreamNonBlocking), kDoing));
  TG_TRY(check(driver().fill_async(states, 0, kSlots * sizeof(ScanState), stream), kDoing));
  if (vectors != nullptr)
    TG_TRY(check(driver().fill_async(vectors, 0, kVectorBytes, stream), kDoing));
  TG_TRY(check(driver().synchronize(stream), kDoing));
  driver().destroy_stream(stream);

  scanner->states_ = static_cast<ScanState*>(states);
  scanner->reports_ = static_cast<ScanReport*>(reports);
  scanner->reports_on_device_ = static_cast<ScanReport*>(mapped);
  scanner->free_.resize(kSlots);
  std::iota(scanner->free_.begin(), scanner->free_.end(), 0);
  return scanner;
}

std::optional<GpuScanner::Slot> GpuScanner::acquire(cuda::Stream stream) {
  const bool captured = is_capturing(stream);
  const std::lock_guard lock(mutex_);
  if (free_.empty() || (captured && captured_ == kMostCaptured)) return std::nullopt;
  captured_ += captured ? 1 : 0;
  const Slot slot{free_.front(), captured};
  free_.pop_front();
  return slot;
}

void GpuScanner::release(Slot slot) {
  reports_[slot.index] = {};
  if (slot.arena >= 0) checksum_memory_->release(slot.arena);
  const std::lock_guard lock(mutex_);
  free_.push_back(slot.index);
}

Status GpuScanner::before_call(Slot slot, const Gemm& gemm, cuda::Stream stream) const {
  // Every C is counted, not only one that the call overwrites: that is how a mask is recognised.
  if (!gemm.operands.beta.may_be_nonzero() || gemm.operands.c == nullptr) return {};
  ScanParams params{};
  params.gemm = gemm;
  params.lines = lines_of(gemm.problem, gemm.problem.c, gemm.operands.c);
  params.of_c = true;
  return enqueue(params, slot, stream);
}

Status GpuScanner::after_call(Slot slot, const Gemm& gemm, cuda::Stream stream,
                              const ScanTask& task) const {
  ScanParams params{};
  params.gemm = gemm;
  if (gemm.operands.c == gemm.operands.d) params.gemm.operands.c = nullptr;
  params.lines = lines_of(gemm.problem, gemm.problem.d, gemm.operands.d);
  params.task = task;
  if (task.own_arithmetic) params.gemm.problem.narrow_reduction = false;
  params.model = ErrorModel(params.gemm.problem);
  return enqueue(params, slot, stream);
}

Status GpuScanner::abandon(Slot slot, cuda::Stream stream, const ScanTask& task) const {
  // A scan of nothing clears what before_call() left, and reports that the slot is free.
  ScanParams params{};
  params.lines = {nullptr, Type::f32, 1, 0, 0, 0, 0};
  params.task = task;

  return enqueue(params, slot, stream);
}

Status GpuScanner::enqueue(ScanParams params, Slot slot, cuda::Stream stream) const {
  params.state = states_ + slot.index;
  params.report = reports_on_device_ + slot.index;
  params.captured = slot.captured;
  // Behind a fused scan there is nearly always nothing to do, and few blocks do it soonest.
  constexpr int64_t kFewBlocks = 24;
  const int64_t sms = gpu_->properties().sm_count;
  int64_t most = params.task.only_if_suspect ? kFewBlocks : 3 * sms;
  if (slot.verified) most = std::max(most, sms);
  // Confirming takes a warp for each element of a line.
  const Problem& p = params.gemm.problem;
  const int64_t warps =
      std::max(params.lines.pieces(), slot.verified && !params.of_c ? std::max(p.m, p.n) : 0);
  const int64_t blocks = std::clamp<int64_t>(ceil_div<int64_t>(warps, kScanThreads / 32), 1, most);
  return launch(kernel_,
                {.blocks = blocks, .threads = kScanThreads, .overlap = gpu_->properties().hopper()},
                stream, params);
}

GpuScanner::Progress GpuScanner::progress(Slot slot) const {
  ScanReport& report = reports_[slot.index];
  const uint32_t scans = std::atomic_ref(report.scans).load(std::memory_order_acquire);
  const auto read = [](uint32_t& field) {
    return std::atomic_ref(field).load(std::memory_order_acquire);
  };
  return {scans, read(report.faults), read(report.suspects), read(report.partial) != 0};
}

Fault GpuScanner::first_fault(Slot slot, const Problem& problem) const {
  return explain(problem, reports_[slot.index].first_fault);
}

}  // namespace tg
