// Picks up the GPU's verdicts as they arrive, on a thread of its own, so that a finding needs no
// later call.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "check/gpu/scanner.h"
#include "runtime/call.h"

namespace tg {

// What a call's scans have found since the last news of it. Only a graph scans more than once.
struct ScanNews {
  GpuScanner& scanner;
  bool first;
  bool cleared;  // A checksum was off, and recomputing found nothing wrong.
  uint32_t scans;
  uint32_t faults;
  uint32_t repairs;
  Verdict verdict;  // Its fault is the first of these, and stands for the rest.
  std::optional<GpuScanner::Staged> staged;
};

class Collector {
 public:
  using Deliver = std::function<void(const CallRecord&, const ScanNews&)>;

  // It must live as long as the process. Its thread calls `stalled` while no verdict comes.
  Collector(Deliver deliver, std::function<void()> stalled)
      : deliver_(std::move(deliver)), stalled_(std::move(stalled)) {}

  void serve(GpuScanner& scanner);

  // A record without a plan is for a failed call: its slot is freed, and nothing is delivered.
  void expect(GpuScanner& scanner, GpuScanner::Slot slot, CallRecord record);

  // Returns how many of the calls made so far, graphs aside, still have no verdict.
  size_t drain(std::chrono::duration<double> limit);

  // Gives up on the calls of a GPU that has failed, and returns those that had no verdict.
  std::vector<CallRecord> abandon(const Gpu& gpu);

 private:
  struct Pending {
    GpuScanner* scanner;
    GpuScanner::Slot slot;
    CallRecord record;
    uint64_t order;
    GpuScanner::Progress seen;
    GpuScanner::Progress now;
  };

  void run();
  void deliver(Pending& call);
  // Returns how many of the first `expected` calls are still outstanding.
  size_t collect(uint64_t expected);

  Deliver deliver_;
  std::function<void()> stalled_;

  std::mutex inbox_mutex_;  // The only lock that the call path takes.
  std::condition_variable wake_;
  std::vector<GpuScanner*> scanners_;
  std::vector<Pending> inbox_;
  uint64_t expected_ = 0;
  bool started_ = false;

  std::mutex collect_mutex_;
  std::vector<Pending> pending_;
  uint64_t deliveries_ = 0;
};

}  // namespace tg
