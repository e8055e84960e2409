// The threads of our CPU kernels. They are our own, since a second OpenMP runtime breaks programs.
#pragma once

#include <atomic>
#include <cfenv>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace tg {

// What the usual variables ask for, but no more than the affinity and the cgroup's quota allow.
int default_thread_count();

// 0 asks for the default.
inline int thread_count(int asked) { return asked > 0 ? asked : default_thread_count(); }

// The CPUs that a process with this /proc/self/cgroup may keep busy, by the files under `root`.
std::optional<int> cgroup_cpu_quota(std::string_view cgroups, const std::string& root);

class ThreadPool {
 public:
  // The child of a fork gets a new one.
  static ThreadPool& get();

  // Counting the caller. Where threads cannot be started, there are just fewer.
  void grow_to(int threads);

  // Runs `work` on this thread and on up to `threads` - 1 others, as they become free. So it must
  // take its tasks from a queue, and one run must be able to do them all. If another caller has the
  // pool, this one works alone.
  template <typename Work>
  void run(int threads, const Work& work) {
    if (threads <= 1) return work();
    share(
        threads, [](const void* erased) { (*static_cast<const Work*>(erased))(); }, &work);
  }

 private:
  void share(int threads, void (*call)(const void*), const void* work);
  void serve(int index);

  std::mutex owner_;
  std::atomic<int> workers_ = 0;
  void (*call_)(const void*) = nullptr;
  const void* work_ = nullptr;
  std::fenv_t environment_{};
  int callers_cpu_ = -1;
  std::atomic<int> wanted_ = 0;
  std::atomic<int> sleeping_ = 0;
  alignas(64) std::atomic<uint32_t> round_ = 0;
  // The workers inside the round, and kClosed once no more may enter.
  static constexpr uint32_t kClosed = 1U << 31;
  alignas(64) std::atomic<uint32_t> inside_ = kClosed;
};

}  // namespace tg
