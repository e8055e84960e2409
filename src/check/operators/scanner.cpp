#include "check/operators/scanner.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "check/gpu/scan_params.h"
#include "check/operators/steps.h"
#include "core/element.h"

namespace tg::operators {
namespace {

// A stream holds about 1,000 launches, after which the driver itself makes the host wait.
constexpr size_t kGpuSlots = 4096;
constexpr size_t kHostSlots = 64;
// Captures leave this much of the ring to the results that the host is waiting to read.
constexpr uint64_t kBytesForResults = 1 << 16;
constexpr int64_t kBlocksPerSm = 2;
constexpr const char* kDoing = "reserving memory to scan operators";

// The Team of steps.h on the host.
struct OneThread {
  static constexpr int kLanes = 1;

  template <typename Work>
  static void step(int64_t /*pieces*/, Work work) {
    work(0, 1);
  }

  static int lane() { return 0; }
  static bool any(bool own) { return own; }
  static int64_t now_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }
  static void flush_to_host() {}

  template <typename Word>
  static Word fresh(const Word& word) {
    return word;
  }
  static double load(Type type, const char* data, int64_t index) {
    return tg::load(type, data, index);
  }
  static uint32_t largest_in(const char* piece, int bytes, Type type) {
    // Without its sign, a number's magnitude compares as an integer.
    const auto largest = [&]<typename Bits>(Bits top) {
      for (size_t i = 0; i < bytes / sizeof top; ++i) {
        Bits bits = 0;
        std::memcpy(&bits, piece + i * sizeof top, sizeof top);
        top = std::max(top, static_cast<Bits>(bits & std::numeric_limits<Bits>::max()));
      }
      alignas(8) char element[8] = {};
      std::memcpy(element, &top, sizeof top);
      return magnitude_bits(tg::load(type, element, 0));
    };
    if (type == Type::f64) return largest(int64_t{});
    return type == Type::f32 ? largest(int32_t{}) : largest(int16_t{});
  }
  static void copy(char* to, const char* from, int bytes) { std::memcpy(to, from, bytes); }

  template <typename Word>
  static void keep_largest(Word& total, Word own) {
    total = std::max(total, own);
  }
  static void add_up(uint64_t& total, uint64_t own) { total += own; }
  static bool replace(uint64_t& word, uint64_t /*expected*/, uint64_t next) {
    word = next;
    return true;
  }
};

void scan_on_host(const Task& task, const Tensor* tensors) {
  Tally tally{};
  const Scan<OneThread> scan(task, tensors, tally);
  if (const uint32_t bound = scan.proven_bound(); bound != 0) return scan.conclude(bound, false);
  OneThread team;
  const bool has_report = scan.run(team);
  scan.conclude(tally.largest, has_report);
}

}  // namespace

Result<std::unique_ptr<Scanner>> Scanner::create(const Device* gpu, int64_t capture_bytes) {
  auto scanner = std::make_unique<Scanner>();
  scanner->gpu_ = gpu;
  scanner->capture_bytes_ = capture_bytes;
  // With twice the room, the largest capture fits wherever the last one ended.
  scanner->ring_bytes_ = 2 * (scanner->capture_bytes_ + kBytesForResults);
  scanner->slots_ = gpu != nullptr ? kGpuSlots : kHostSlots;
  scanner->streams_.resize(scanner->slots_);
  TG_TRY(gpu != nullptr ? scanner->reserve_on_gpu() : scanner->reserve_on_host());
  return scanner;
}

Status Scanner::reserve_on_gpu() {
  const OutsideCapture outside_capture(*gpu_);
  short_kernel_ = gpu_->kernel("truegemm_scan_operator");
  long_kernel_ = gpu_->kernel("truegemm_scan_long_operator");
  if (short_kernel_ == nullptr) return unsupported("this build has no kernels for this GPU");
  const size_t bytes = sizeof(History) + slots_ * kStateBytes;
  const Result<void*> memory = gpu_->allocate(bytes, kDoing);
  TG_TRY(memory);
  TG_TRY(gpu_->zero_now(*memory, bytes, kDoing));
  history_ = static_cast<History*>(*memory);
  states_ = static_cast<char*>(*memory) + sizeof(History);
  for (const auto& [mapped, size] :
       {std::pair{&statuses_, slots_ * sizeof(uint64_t)},
        std::pair{&reports_, slots_ * sizeof(Report)}, std::pair{&ring_, size_t{ring_bytes_}}}) {
    const Result<MappedMemory> own = gpu_->map_host_memory(size, kDoing);
    TG_TRY(own);
    *mapped = *own;
  }
  return {};
}

Status Scanner::reserve_on_host() {
  const size_t before_reports = sizeof(History) + slots_ * sizeof(uint64_t);
  const size_t before_ring = before_reports + slots_ * sizeof(Report);
  // calloc() leaves the ring's pages unused until something is copied to them.
  char* const memory = static_cast<char*>(std::calloc(before_ring + ring_bytes_, 1));
  if (memory == nullptr) return {Code::out_of_memory, text("{} failed", kDoing)};
  history_ = reinterpret_cast<History*>(memory);
  statuses_ = {memory + sizeof(History), memory + sizeof(History)};
  reports_ = {memory + before_reports, memory + before_reports};
  ring_ = {memory + before_ring, memory + before_ring};
  return {};
}

// A bound must not change while the blocks of a scan read it. So its own scan must have ended by
// then, and no scan that reuses its place may have begun.
bool Scanner::can_use(Ticket earlier, Stream stream) const {
  if (earlier > submitted_ || earlier + kRememberedScans <= submitted_ + slots_ + 1) return false;
  return earlier <= finished_ || streams_[earlier % slots_] == stream;
}

Task Scanner::task_for(const Request& request, Ticket ticket) const {
  const size_t slot = ticket % slots_;
  const bool is_result = request.copying == Copying::always;
  return {.request = request,
          .ticket = ticket,
          .history = history_,
          .state = gpu_ != nullptr ? states_ + slot * kStateBytes : nullptr,
          .status = reinterpret_cast<uint64_t*>(statuses_.device) + slot,
          .report = reinterpret_cast<Report*>(reports_.device) + slot,
          .ring = ring_.device,
          .ring_bytes = ring_bytes_,
          .ring_limit = read_bytes_ + ring_bytes_ - (is_result ? 0 : kBytesForResults),
          .most_copied_bytes = is_result ? kBytesForResults : capture_bytes_};
}

template <int kTensors>
Status Scanner::run(Kernel kernel, const Request& request, std::span<const Tensor> tensors) {
  Arguments<kTensors> arguments{.task = task_for(request, submitted_ + 1)};
  std::ranges::copy(tensors, arguments.tensors);
  int64_t pieces = 0;
  for (Tensor& tensor : std::span(arguments.tensors, tensors.size())) {
    pieces += tensor.pieces();
    if (tensor.earlier == 0 || can_use(tensor.earlier, request.stream)) continue;
    tensor.earlier = 0;
    arguments.task.request.gain = 0;
  }
  if (gpu_ == nullptr) {
    scan_on_host(arguments.task, arguments.tensors);
    return {};
  }
  const int64_t blocks = std::clamp<int64_t>(ceil_div<int64_t>(pieces, kScanWarps), 1,
                                             kBlocksPerSm * gpu_->properties().sm_count);
  return gpu_->launch(kernel, {.blocks = blocks, .threads = kScanThreads, .dependent_launch = true},
                      request.stream, arguments);
}

Result<Ticket> Scanner::submit(const Request& request, std::span<const Tensor> tensors) {
  if (tensors.size() > kMostTensors)
    return invalid("a scan takes at most {} tensors, not {}", kMostTensors, tensors.size());
  const ContextScope scope(gpu_);
  if (submitted_ - finished_ >= slots_ || (gpu_ != nullptr && gpu_->is_capturing(request.stream)))
    return Ticket{0};
  TG_TRY(tensors.size() <= kFewTensors ? run<kFewTensors>(short_kernel_, request, tensors)
                                       : run<kMostTensors>(long_kernel_, request, tensors));
  streams_[++submitted_ % slots_] = request.stream;
  return submitted_;
}

const Report* Scanner::poll() {
  while (!read_spans_.empty() && read_spans_.begin()->first == read_bytes_)
    read_bytes_ = read_spans_.extract(read_spans_.begin()).mapped();
  while (finished_ < submitted_) {
    const size_t slot = (finished_ + 1) % slots_;
    const uint64_t status = std::atomic_ref(reinterpret_cast<uint64_t*>(statuses_.host)[slot])
                                .load(std::memory_order_acquire);
    if (status / 2 != finished_ + 1) break;
    ++finished_;
    if (status % 2 == 0) continue;
    const Report* const report = reinterpret_cast<const Report*>(reports_.host) + slot;
    if (report->copies_end != 0) read_spans_[report->copies_begin] = report->copies_end;
    return report;
  }
  return nullptr;
}

}  // namespace tg::operators
