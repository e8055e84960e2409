#include "runtime/observer.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "platform/nvtx.h"
#include "platform/process.h"
#include "record/run_folder.h"

namespace tg {
namespace {

// Timing a GPU call takes two launches, so the profile has a sample. It is random, since a
// program's calls come in cycles.
bool is_in_gpu_sample(int64_t calls_so_far, uint64_t number) {
  constexpr int64_t kFirstCalls = 4;
  constexpr uint64_t kOneIn = 16;
  return calls_so_far <= kFirstCalls || random_bits(0, number) % kOneIn == 0;
}

LoggedCall line_of(const Call& call, uint64_t number, const Plan& plan) {
  const Labels labels = current_labels();
  const PythonLine python = python_line();
  return {.call = static_cast<int64_t>(number),
          .thread = syscall(SYS_gettid),
          .problem = ProfiledProblem::of(call.routine, call.gemm.problem).title(),
          .kernel = kernel_text(plan.kernel_name(), call.algorithm),
          .place = python.file != nullptr ? text("{}:{}", python.file, python.line) : "",
          .label = labels.label_text(),
          .layer = labels.layer};
}

void set_hashes(LoggedCall& line, const Digests& digests) {
  // With an x, or a spreadsheet would take some for numbers.
  const auto hex = [](uint64_t digest) { return text("x{:016x}", digest); };
  line.a = hex(digests.a);
  line.b = hex(digests.b);
  line.rest = hex(digests.rest);
  line.d = hex(digests.d);
}

}  // namespace

Observer::Observer(const Settings& settings, const std::string& stem)
    : keeps_files_(!stem.empty()),
      hashes_(keeps_files_ && settings.hash),
      logs_(hashes_ || (keeps_files_ && settings.profile)),
      marks_(under_profiler()),
      profiler_(keeps_files_ ? stem + kProfileSuffix : ""),
      log_(logs_ ? stem + kCallsSuffix : "") {}

Status Observer::run_plan(const Call& call, uint64_t number, const Plan& plan,
                          const Queue& queue) const {
  if (!marks_) return plan.run(call.gemm.operands, queue);
  const NvtxRange problem(ProfiledProblem::of(call.routine, call.gemm.problem).title());
  const NvtxRange own(text("truegemm_call_{}", number));
  return plan.run(call.gemm.operands, queue);
}

Status Observer::run_on_host(const Call& call, uint64_t number, const Plan& plan,
                             const Queue& queue) {
  Profiler::Entry* const entry = profiler_.count(
      {number, call.routine, call.gemm.problem, plan.kernel_name(), current_layer(), nullptr});
  Digests digests = hashes_ ? input_digests(call.gemm) : Digests();
  const int64_t start = steady_ns();
  TG_TRY(run_plan(call, number, plan, queue));
  const int64_t end = steady_ns();
  if (entry != nullptr && !call.one_of_several) entry->add_time(end - start);
  profiler_.save_if_due(end);
  if (!logs_) return {};
  const int64_t epoch_ns = wall_clock_ns() - steady_ns();
  LoggedCall line = line_of(call, number, plan);
  line.start_ns = epoch_ns + start;
  line.end_ns = epoch_ns + end;
  if (hashes_) {
    digests.d = output_digest(call.gemm);
    set_hashes(line, digests);
    line.threads = plan.identity().threads;
  }
  log_.add(line);
  return {};
}

Status Observer::run(const Call& call, uint64_t number, const Plan& plan, const Queue& queue,
                     GpuStopwatch* stopwatch) {
  const Problem& problem = call.gemm.problem;
  if (!keeps_files_ || problem.empty()) return run_plan(call, number, plan, queue);
  if (problem.memory == Memory::host) return run_on_host(call, number, plan, queue);
  if (stopwatch == nullptr) return run_plan(call, number, plan, queue);

  const Gpu* const gpu = &stopwatch->gpu();
  Profiler::Entry* const entry =
      profiler_.count({number, call.routine, problem, plan.kernel_name(), current_layer(), gpu});
  const int64_t calls = entry != nullptr ? entry->calls.load(std::memory_order_relaxed) : 0;
  // A problem's first call may load its kernel.
  const bool counts = calls > 1 && !call.one_of_several;
  if (!logs_ && !(counts && is_in_gpu_sample(calls, number)))
    return run_plan(call, number, plan, queue);

  take_readings();
  profiler_.save_if_due(steady_ns());
  const int64_t start = wall_clock_ns();
  const std::optional<int> slot = stopwatch->start(call.gemm, queue.stream);
  Status status = run_plan(call, number, plan, queue);
  const bool timed = slot && stopwatch->stop(*slot, call.gemm, queue.stream);
  const int64_t end = wall_clock_ns();
  std::optional<LoggedCall> line;
  if (logs_ && status.ok()) {
    line = line_of(call, number, plan);
    line->start_ns = start;
    line->end_ns = end;
    line->gpu = text("GPU {}", gpu->properties().ordinal);
    line->stream = static_cast<int64_t>(reinterpret_cast<uintptr_t>(queue.stream));
  }
  if (!timed && line) log_.add(*line);
  const std::lock_guard lock(mutex_);
  if (timed)
    timings_.push_back(
        {stopwatch, *slot, counts && status.ok() ? entry : nullptr, std::move(line)});
  return status;
}

bool Observer::take_readings() {
  // Few enough to cost little, and enough that a stream which is held up does not block the others.
  constexpr int kMostUnready = 32;
  const std::lock_guard lock(mutex_);
  int unready = 0;
  for (auto timing = timings_.begin(); timing != timings_.end() && unready < kMostUnready;) {
    const std::optional<GpuStopwatch::Reading> reading = timing->stopwatch->take(timing->slot);
    if (!reading) {
      ++unready, ++timing;
      continue;
    }
    if (timing->entry != nullptr) timing->entry->add_time(reading->end_ns - reading->start_ns);
    if (std::optional<LoggedCall>& line = timing->line) {
      line->gpu_start_ns = reading->start_ns;
      line->gpu_end_ns = reading->end_ns;
      if (reading->digests) set_hashes(*line, *reading->digests);
      log_.add(*line);
    }
    timing = timings_.erase(timing);
  }
  return timings_.empty();
}

void Observer::drain(std::chrono::duration<double> limit) {
  const auto start = std::chrono::steady_clock::now();
  while (!take_readings() && std::chrono::steady_clock::now() - start < limit)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void Observer::abandon(const GpuStopwatch* stopwatch) {
  take_readings();
  const std::lock_guard lock(mutex_);
  timings_.remove_if([&](const Timing& timing) { return timing.stopwatch == stopwatch; });
}

void Observer::save() {
  take_readings();
  profiler_.save();
  log_.flush();
}

}  // namespace tg
