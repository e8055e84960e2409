#include "runtime/collector.h"

#include <algorithm>
#include <thread>

#include "platform/process.h"

namespace tg {
namespace {

constexpr std::chrono::milliseconds kPollInterval(2);
// With tens of thousands of calls in graphs, polling would otherwise take much of a core.
constexpr std::chrono::nanoseconds kPausePerCall(250);
constexpr int kPollsToAStall = 8;

}  // namespace

void Collector::add_pool(GpuCheckPool& pool) {
  const std::lock_guard lock(inbox_mutex_);
  pools_.push_back(&pool);
}

void Collector::remove_pool(const GpuCheckPool& pool) {
  abandon(pool.gpu());
  const std::lock_guard lock(inbox_mutex_);
  std::erase(pools_, &pool);
}

void Collector::expect(const PendingVerdict& verdict, CallRecord record) {
  record.is_in_graph = verdict.slot.captured();
  const std::lock_guard lock(inbox_mutex_);
  inbox_.push_back(
      {verdict.pool, verdict.slot, verdict.abandoned, std::move(record), expected_++, {}, {}});
  if (!started_) start_background_thread("truegemm", [this] { run(); });
  started_ = true;
  // This makes no system call while the thread is polling, because the thread is then not waiting.
  wake_.notify_one();
}

void Collector::run() {
  uint64_t seen = 0;
  auto next_end_check = std::chrono::steady_clock::now();
  std::chrono::nanoseconds pause = kPollInterval;
  for (int idle_polls = 0;;) {
    std::this_thread::sleep_for(pause);
    if (const auto now = std::chrono::steady_clock::now(); now >= next_end_check) {
      exit_if_program_has_ended();
      next_end_check = now + kEndCheckInterval;
    }
    if (collect(UINT64_MAX) > 0 && ++idle_polls % kPollsToAStall == 0) stalled_();
    std::unique_lock collecting(collect_mutex_);
    pause = std::max<std::chrono::nanoseconds>(kPollInterval, kPausePerCall * pending_.size());
    if (std::exchange(seen, deliveries_) != deliveries_) idle_polls = 0;
    if (!pending_.empty()) continue;
    std::unique_lock lock(inbox_mutex_);
    collecting.unlock();
    wake_.wait_for(lock, kEndCheckInterval, [this] { return !inbox_.empty(); });
  }
}

void Collector::deliver(Pending& call) {
  const GpuCheckPool::Progress& now = call.now;
  GpuCheckPool& pool = *call.pool;
  Coverage coverage = now.partial ? Coverage::partly_verified : Coverage::verified;
  if (!call.slot.verified || now.only_scanned) coverage = Coverage::scanned;
  if (now.changed && !call.slot.captured()) coverage = Coverage::inputs_changed;
  if (now.failed) coverage = Coverage::call_failed;
  CheckUpdate update{
      .pool = pool,
      .first = !std::exchange(call.counted, true),
      .cleared = now.suspects > 0 && now.faults == 0 && !now.needed_c && !now.changed,
      .scans = now.scans - call.delivered.scans,
      .faults = now.faults - call.delivered.faults,
      .repairs = now.repairs - call.delivered.repairs,
      .verdict = {coverage, std::nullopt, now.largest, now.needed_c}};
  if (update.faults > 0) {
    update.verdict.fault = pool.fault(call.slot);
    update.verdict.repaired = update.repairs > 0;
    update.capture = pool.buffered_capture(call.slot);
  }
  if (!call.abandoned) deliver_(call.record, update);
  if (update.faults > 0) pool.acknowledge(call.slot, now);
  call.delivered = now;
  ++deliveries_;
}

void Collector::count_if_unsampled(Pending& call) {
  if (!call.slot.sampled || call.abandoned || std::exchange(call.counted, true)) return;
  deliver_(call.record, {*call.pool, true, false, 1, 0, 0, {Coverage::not_sampled}, std::nullopt});
}

void Collector::count_unsampled() {
  const std::lock_guard collecting(collect_mutex_);
  for (Pending& call : pending_) count_if_unsampled(call);
}

size_t Collector::collect(uint64_t expected) {
  const std::lock_guard collecting(collect_mutex_);
  {
    const std::lock_guard lock(inbox_mutex_);
    std::move(inbox_.begin(), inbox_.end(), std::back_inserter(pending_));
    inbox_.clear();
  }
  // Reading the latest call first means that no call of a stream is seen to be done while an
  // earlier one is not. So the first finding that is delivered is the first that was made.
  std::for_each(pending_.rbegin(), pending_.rend(), [](Pending& call) {
    // This is read first, because a graph that has ended writes nothing more.
    const bool graph_has_ended = call.slot.graph.has_ended();
    call.now = call.pool->progress(call.slot);
    call.finished = call.slot.captured() ? graph_has_ended : call.now.scans > 0;
  });
  for (Pending& call : pending_) {
    if (call.now.scans != call.delivered.scans) deliver(call);
    if (!call.finished) continue;
    count_if_unsampled(call);
    call.pool->release(call.slot);
  }
  std::erase_if(pending_, [](const Pending& call) { return call.finished; });
  {
    const std::lock_guard lock(inbox_mutex_);
    // After a fault, a stream waits until two rounds of polling have finished. If no call is left,
    // the thread will sleep instead of polling again, so both rounds are finished now.
    for (int round = 0; round < (pending_.empty() && inbox_.empty() ? 2 : 1); ++round) {
      for (GpuCheckPool* pool : pools_) pool->finish_round();
    }
  }
  return std::count_if(pending_.begin(), pending_.end(), [&](const Pending& call) {
    return !call.slot.captured() && call.order < expected;
  });
}

std::vector<CallRecord> Collector::abandon(const Device& gpu) {
  collect(0);
  const std::lock_guard collecting(collect_mutex_);
  std::vector<CallRecord> calls;
  const auto is_on_that_gpu = [&](const Pending& call) { return &call.pool->gpu() == &gpu; };
  for (const Pending& call : pending_) {
    if (is_on_that_gpu(call) && !call.slot.captured() && call.record.operation.is_call() &&
        !call.record.is_bias_gradient)
      calls.push_back(call.record);
  }
  std::erase_if(pending_, is_on_that_gpu);
  return calls;
}

size_t Collector::drain(std::chrono::duration<double> limit) {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(inbox_mutex_);
  const uint64_t expected = expected_;
  lock.unlock();
  for (;;) {
    const size_t outstanding = collect(expected);
    if (outstanding == 0 || std::chrono::steady_clock::now() - start >= limit) return outstanding;
    std::this_thread::sleep_for(kPollInterval / 10.0);
  }
}

}  // namespace tg
