#include "runtime/call_timer.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "platform/nvtx.h"
#include "platform/process.h"
#include "record/operation_digests.h"
#include "record/run_folder.h"
#include "runtime/plan_selector.h"

namespace tg {
namespace {

// Timing a GPU call takes two more launches, so the profile times only a sample. The sample is
// random, because a program's calls come in cycles.
bool is_in_gpu_sample(int64_t calls_so_far, uint64_t number) {
  constexpr int64_t kFirstCalls = 4;
  constexpr uint64_t kOneIn = 16;
  return calls_so_far <= kFirstCalls || random_bits(0, number) % kOneIn == 0;
}

void set_hashes(LoggedCall& line, const Digests& digests) {
  // The leading x keeps a spreadsheet from reading some hashes as numbers.
  const auto hex = [](uint64_t digest) { return text("x{:016x}", digest); };
  line.a = hex(digests.a);
  line.b = hex(digests.b);
  line.rest = hex(digests.rest);
  line.d = hex(digests.d);
}

}  // namespace

CallTimer::CallTimer(const Settings& settings, const std::string& stem, Counts& counts)
    : keeps_files_(!stem.empty()),
      hashes_(keeps_files_ && settings.hash),
      logs_(hashes_ || (keeps_files_ && settings.profile)),
      nvtx_ranges_(under_profiler()),
      profiler_(keeps_files_ ? stem + kProfileSuffix : "", counts),
      log_(logs_ ? stem + kCallsSuffix : "") {}

LoggedCall CallTimer::line_of(const TimedCall& timed) {
  const Labels labels = current_labels();
  const PythonLine python = python_stack(1).lines[0];
  return {.call = static_cast<int64_t>(timed.number),
          .thread = syscall(SYS_gettid),
          .problem = ProfiledProblem::of(timed.call.routine, timed.call.operation).title(),
          .kernel = kernel_text(timed.selection.plan()->kernel_name(), timed.selection.algorithm()),
          .place = python.file != nullptr ? text("{}:{}", python.file, python.line) : "",
          .label = labels.label_text(),
          .layer = labels.layer};
}

Status CallTimer::run(const Call& call, uint64_t number, const Selection& selection,
                      const LaunchContext& launch) {
  const Operation& operation = call.operation;
  if (!operation.is_call() || call.not_understood != nullptr)
    return selection.plan()->run(operation.operands(), launch);
  const TimedCall timed{call, number, selection, launch};
  if (!keeps_files_ || operation.empty()) return run_plan(timed);
  if (operation.memory() == Memory::host) return run_on_host(timed);
  const bool has_stopwatch = call.gpu != nullptr && call.gpu->stopwatch;
  return has_stopwatch ? run_on_gpu(timed, *call.gpu->stopwatch) : run_plan(timed);
}

Status CallTimer::run_plan(const TimedCall& timed) const {
  const auto& [call, number, selection, launch] = timed;
  if (!nvtx_ranges_) return selection.plan()->run(call.operation.operands(), launch);
  const NvtxRange problem(ProfiledProblem::of(call.routine, call.operation).title());
  const NvtxRange own(text("truegemm_call_{}", number));
  return selection.plan()->run(call.operation.operands(), launch);
}

Status CallTimer::run_on_host(const TimedCall& timed) {
  const Call& call = timed.call;
  const Plan& plan = *timed.selection.plan();
  Profiler::Entry* const entry = profiler_.count(
      {timed.number, call.routine, call.operation, plan.kernel_name(), current_layer(), nullptr});
  Digests digests = hashes_ ? input_digests(call.operation) : Digests();
  const int64_t start = steady_ns();
  TG_TRY(run_plan(timed));
  const int64_t end = steady_ns();
  if (entry != nullptr && !call.one_of_several) entry->add_time(end - start);
  profiler_.save_if_due(end);
  if (!logs_) return {};
  const int64_t epoch_ns = wall_clock_ns() - steady_ns();
  LoggedCall line = line_of(timed);
  line.start_ns = epoch_ns + start;
  line.end_ns = epoch_ns + end;
  if (hashes_) {
    digests.d = output_digest(call.operation);
    set_hashes(line, digests);
    line.threads = plan.identity().threads;
  }
  log_.add(line);
  return {};
}

Status CallTimer::run_on_gpu(const TimedCall& timed, GpuStopwatch& stopwatch) {
  const auto& [call, number, selection, launch] = timed;
  const Device* const gpu = &stopwatch.gpu();
  Profiler::Entry* const entry =
      profiler_.count({number, call.routine, call.operation, selection.plan()->kernel_name(),
                       current_layer(), gpu});
  const int64_t calls = entry != nullptr ? entry->calls.load(std::memory_order_relaxed) : 0;
  // A problem's first call may load its kernel, so its time is left out of the profile.
  const bool counts = calls > 1 && !call.one_of_several;
  if (!logs_ && !(counts && is_in_gpu_sample(calls, number))) return run_plan(timed);

  take_readings();
  profiler_.save_if_due(steady_ns());
  const int64_t start = wall_clock_ns();
  // Only a product is hashed on a GPU. An empty one stands in for any other routine.
  static constexpr Gemm kEmpty;
  const Gemm& gemm = call.operation.product() != nullptr ? call.gemm() : kEmpty;
  const std::optional<int> slot = stopwatch.start(gemm, launch.stream);
  Status status = run_plan(timed);
  const bool has_reading = slot && stopwatch.stop(*slot, gemm, launch.stream);
  const int64_t end = wall_clock_ns();
  std::optional<LoggedCall> line;
  if (logs_ && status.ok()) {
    line = line_of(timed);
    line->start_ns = start;
    line->end_ns = end;
    line->gpu = text("GPU {}", gpu->properties().ordinal);
    line->stream = static_cast<int64_t>(reinterpret_cast<uintptr_t>(launch.stream));
  }
  if (!has_reading && line) log_.add(*line);
  const std::lock_guard lock(mutex_);
  if (has_reading)
    timings_.push_back(
        {&stopwatch, *slot, counts && status.ok() ? entry : nullptr, std::move(line)});
  return status;
}

bool CallTimer::take_readings() {
  // Looking past this many readings that are not ready costs little, and keeps one stalled stream
  // from holding back the readings of the others.
  constexpr int kMostUnready = 32;
  const std::lock_guard lock(mutex_);
  int unready = 0;
  for (auto timing = timings_.begin(); timing != timings_.end() && unready < kMostUnready;) {
    const std::optional<GpuStopwatch::Reading> reading = timing->stopwatch->take(timing->slot);
    if (!reading) {
      ++unready;
      ++timing;
      continue;
    }
    if (timing->entry != nullptr) timing->entry->add_time(reading->end_ns - reading->start_ns);
    if (std::optional<LoggedCall>& line = timing->line) {
      line->gpu_start_ns = reading->start_ns;
      line->gpu_end_ns = reading->end_ns;
      if (reading->digests && reading->digests->d != 0) set_hashes(*line, *reading->digests);
      log_.add(*line);
    }
    timing = timings_.erase(timing);
  }
  return timings_.empty();
}

void CallTimer::drain(std::chrono::duration<double> limit) {
  const auto start = std::chrono::steady_clock::now();
  while (!take_readings() && std::chrono::steady_clock::now() - start < limit)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void CallTimer::abandon(const GpuStopwatch* stopwatch) {
  take_readings();
  const std::lock_guard lock(mutex_);
  timings_.remove_if([&](const Timing& timing) { return timing.stopwatch == stopwatch; });
}

void CallTimer::save() {
  take_readings();
  profiler_.save();
  log_.flush();
}

}  // namespace tg
