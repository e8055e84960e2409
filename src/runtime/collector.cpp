#include "runtime/collector.h"

#include <algorithm>
#include <thread>

#include "platform/process.h"

namespace tg {
namespace {

constexpr std::chrono::milliseconds kPollInterval(2);

}  // namespace

void Collector::expect(GpuScanner& scanner, GpuScanner::Slot slot, CallRecord record) {
  const std::lock_guard lock(inbox_mutex_);
  inbox_.push_back({&scanner, slot, std::move(record), expected_++, {}, {}});
  if (!started_) start_background_thread("truegemm", [this] { run(); });
  started_ = true;
  // Cheap while the thread polls, since it then waits on a clock and not on this.
  wake_.notify_one();
}

void Collector::run() {
  for (;;) {
    std::this_thread::sleep_for(kPollInterval);
    collect(0);
    std::unique_lock collecting(collect_mutex_);
    if (!pending_.empty()) continue;
    std::unique_lock lock(inbox_mutex_);
    collecting.unlock();
    wake_.wait(lock, [this] { return !inbox_.empty(); });
  }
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
    if (call.now.scans == call.seen.scans) continue;
    const Coverage verified = call.now.partial ? Coverage::partly_verified : Coverage::verified;
    ScanNews news{call.seen.scans == 0,
                  call.slot.verified ? verified : Coverage::scanned,
                  call.now.suspects > 0 && call.now.faults == 0,
                  call.now.scans - call.seen.scans,
                  call.now.faults - call.seen.faults,
                  call.seen.faults == 0,
                  {}};
    if (news.faults > 0) news.fault = call.scanner->first_fault(call.slot, call.record.problem);
    call.seen = call.now;
    if (call.record.plan) deliver_(call.record, news);
    if (!call.slot.captured) call.scanner->release(call.slot);
  }
  std::erase_if(pending_,
                [](const Pending& call) { return !call.slot.captured && call.seen.scans > 0; });
  return std::count_if(pending_.begin(), pending_.end(), [&](const Pending& call) {
    return !call.slot.captured && call.order < expected;
  });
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
