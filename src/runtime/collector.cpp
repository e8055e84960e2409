#include "runtime/collector.h"

#include <algorithm>
#include <thread>

#include "platform/process.h"

namespace tg {
namespace {

constexpr std::chrono::milliseconds kPollInterval(2);
constexpr int kPollsToAStall = 8;

}  // namespace

void Collector::serve(GpuScanner& scanner) {
  const std::lock_guard lock(inbox_mutex_);
  scanners_.push_back(&scanner);
}

void Collector::expect(GpuScanner& scanner, GpuScanner::Slot slot, CallRecord record) {
  const std::lock_guard lock(inbox_mutex_);
  inbox_.push_back({&scanner, slot, std::move(record), expected_++, {}, {}});
  if (!started_) start_background_thread("truegemm", [this] { run(); });
  started_ = true;
  // Cheap while the thread polls, since it then waits on a clock and not on this.
  wake_.notify_one();
}

void Collector::run() {
  uint64_t seen = 0;
  for (int idle_polls = 0;;) {
    std::this_thread::sleep_for(kPollInterval);
    if (collect(UINT64_MAX) > 0 && ++idle_polls % kPollsToAStall == 0) stalled_();
    std::unique_lock collecting(collect_mutex_);
    if (std::exchange(seen, deliveries_) != deliveries_) idle_polls = 0;
    if (!pending_.empty()) continue;
    std::unique_lock lock(inbox_mutex_);
    collecting.unlock();
    wake_.wait(lock, [this] { return !inbox_.empty(); });
  }
}

void Collector::deliver(Pending& call) {
  const GpuScanner::Progress& now = call.now;
  GpuScanner& scanner = *call.scanner;
  Coverage coverage = now.partial ? Coverage::partly_verified : Coverage::verified;
  if (!call.slot.verified) coverage = Coverage::scanned;
  if (now.changed && !call.slot.captured()) coverage = Coverage::inputs_changed;
  ScanNews news{.scanner = scanner,
                .first = call.seen.scans == 0,
                .cleared = now.suspects > 0 && now.faults == 0 && !now.needed_c && !now.changed,
                .scans = now.scans - call.seen.scans,
                .faults = now.faults - call.seen.faults,
                .repairs = now.repairs - call.seen.repairs,
                .verdict = {coverage, std::nullopt, now.largest, now.needed_c}};
  if (news.faults > 0) {
    news.verdict.fault = scanner.fault(call.slot, call.record.gemm.problem);
    news.verdict.repaired = news.repairs > 0;
    news.staged = scanner.staged(call.slot);
  }
  if (call.record.plan) deliver_(call.record, news);
  if (news.faults > 0) scanner.acknowledge(call.slot, now);
  call.seen = now;
  ++deliveries_;
  if (!call.slot.captured()) scanner.release(call.slot);
}

size_t Collector::collect(uint64_t expected) {
  const std::lock_guard collecting(collect_mutex_);
  {
    const std::lock_guard lock(inbox_mutex_);
    std::move(inbox_.begin(), inbox_.end(), std::back_inserter(pending_));
    inbox_.clear();
  }
  // Latest first: then no call of a stream is seen to be done while an earlier one is not, and the
  // first finding delivered is the first made.
  std::for_each(pending_.rbegin(), pending_.rend(),
                [](Pending& call) { call.now = call.scanner->progress(call.slot); });
  for (Pending& call : pending_) {
    if (call.now.scans != call.seen.scans) deliver(call);
  }
  std::erase_if(pending_,
                [](const Pending& call) { return !call.slot.captured() && call.seen.scans > 0; });
  {
    const std::lock_guard lock(inbox_mutex_);
    // A stream waits for two rounds, and with nothing left there will be no second.
    for (int round = 0; round < (pending_.empty() && inbox_.empty() ? 2 : 1); ++round) {
      for (GpuScanner* scanner : scanners_) scanner->finish_round();
    }
  }
  return std::count_if(pending_.begin(), pending_.end(), [&](const Pending& call) {
    return !call.slot.captured() && call.order < expected;
  });
}

std::vector<CallRecord> Collector::abandon(const Gpu& gpu) {
  collect(0);
  const std::lock_guard collecting(collect_mutex_);
  std::vector<CallRecord> calls;
  const auto is_its = [&](const Pending& call) { return call.record.gpu == &gpu; };
  for (const Pending& call : pending_) {
    if (is_its(call) && !call.slot.captured()) calls.push_back(call.record);
  }
  std::erase_if(pending_, is_its);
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
