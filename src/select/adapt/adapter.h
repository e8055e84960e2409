// Adapts the launches of one CUDA context to the SMs that other kernels leave free.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>

#include "core/settings.h"
#include "select/adapt/meter.h"
#include "select/adapt/selector.h"

namespace tg::adapt {

bool is_on(const Settings& settings);

class Adapter {
 public:
  // In the current context. It reserves memory, which is never freed.
  static Result<std::unique_ptr<Adapter>> create(const Gpu& gpu, const Settings& settings);

  // From any stream.
  SmHint latest_hint() const;

  struct Progress {
    int reading = 0;  // The last.
    int64_t readings = 0;
    SmHint hint;
    bool decided = true;  // Whether its last launch's plan was chosen for good.
  };
  Progress progress(cuda::Stream stream);

  // It gave a wrong result, and takes no other plan's place again.
  void bar(const Plan& plan);

 private:
  friend class Launch;

  struct Stream {
    Stream(const Adapter& adapter, size_t index);

    size_t index;
    std::mutex mutex;  // Held through a launch, so that probes and times are in the stream's order.
    Meter meter;
    Selector selector;
    Progress progress;
  };

  Adapter(const Gpu& gpu, Settings settings) : gpu_(gpu), settings_(std::move(settings)) {}

  // Null if there is no room for another.
  Stream* find(cuda::Stream stream);
  bool probes() const { return settings_.adaptive_force == 0 || settings_.adaptive_force_probe; }
  SmHint forced_hint() const;
  SmHint refresh(Stream& stream);
  bool barred(const Plan& plan);
  TileQueue* queue_for_graph();
  void log(int level, std::string_view message) const;

  const Gpu& gpu_;
  const Settings settings_;
  MappedMemory slots_;
  TileQueue* queues_ = nullptr;  // One for each stream, and then those of graphs.
  std::atomic<size_t> graph_queues_ = 0;
  std::atomic<uint64_t> latest_ = 0;
  std::atomic<bool> any_barred_ = false;

  std::shared_mutex mutex_;
  std::map<unsigned long long, Stream> streams_;  // By id, which unlike a handle is never reused.
  std::set<const char*> barred_;
};

// Goes round one launch: it probes, picks the plan, and adds to `queue` what that plan needs.
class Launch {
 public:
  // With no adapter, or with an explicit sm_count_target, it changes nothing.
  Launch(Adapter* adapter, const Original& original, Queue& queue);
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  const std::shared_ptr<const Plan>& plan() const { return *plan_; }
  // That plan was launched. Otherwise its time does not count.
  void ran() { ran_ = true; }

 private:
  void adapt_to_graph(const Original& original);
  void adapt_to_stream(const Original& original);

  Adapter* adapter_;
  Queue& queue_;
  const std::shared_ptr<const Plan>* plan_;
  std::shared_ptr<const Plan> for_graph_;
  Adapter::Stream* stream_ = nullptr;
  std::unique_lock<std::mutex> lock_;
  bool ran_ = false;
};

}  // namespace tg::adapt
