#include "check/gpu/routines/routine_check.h"

#include "check/gpu/routines/describe.h"
#include "platform/log.h"

namespace tg {
namespace {

using routines::Extent;

// It always enqueues its two kernels, even with no memory, so that a graph's nodes stay the same.
class GpuRoutineCheck final : public Check {
 public:
  GpuRoutineCheck(const CheckRequest& request, GpuCheckPool::Slot slot)
      : operation_(request.operation),
        description_(operation_.as<RoutineCall>()),
        options_(request.options),
        pool_(*request.pool),
        slot_(std::move(slot)),
        stream_(request.launch.stream) {
    if (!slot_.idle) find_memory();
    slot_.verified = extent_.verified.size() > 0;
    slot_.sampled = options_.replays.rule != ReplaySampling::Rule::all;
    slot_.scratch = lease_.region;
  }

  ~GpuRoutineCheck() override {
    if (allocated_ != nullptr) pool_.gpu().free_async(allocated_, stream_);
  }
  GpuRoutineCheck(const GpuRoutineCheck&) = delete;
  GpuRoutineCheck& operator=(const GpuRoutineCheck&) = delete;

  void before(LaunchContext& /*launch*/) override { enqueued_ = enqueue(true); }

  CheckResult after(const Status& ran) override {
    const Status enqueued = ran.ok() && enqueued_.ok() ? enqueue(false) : enqueued_;
    if (memory() == nullptr) {
      if (!slot_.idle) pool_.release(slot_);
      const bool left_out = options_.replays.rule == ReplaySampling::Rule::none;
      return ran.ok() ? CheckResult{Verdict{left_out ? Coverage::not_sampled : Coverage::no_memory}}
                      : CheckResult();
    }
    PendingVerdict pending{&pool_, slot_, !ran.ok() || !enqueued.ok()};
    if (slot_.verified && !slot_.captured()) pending.budget_ns = predicted_ns();
    if (!pending.abandoned) return {.pending = pending};
    CheckResult result;
    if (ran.ok()) {
      say_once(text("a GPU call was not checked: {}", enqueued.message()));
      result.verdict = {Coverage::no_gpu_support};
    }
    result.stream_is_broken = !pool_.abandon(slot_, stream_, {.gate = gate()}).ok();
    if (!result.stream_is_broken) result.pending = pending;
    return result;
  }

  Operation operation() const override { return operation_; }

 private:
  char* memory() const {
    return allocated_ != nullptr ? static_cast<char*>(allocated_) : lease_.data;
  }
  ReplayGate gate() const {
    return {memory() != nullptr ? options_.replays : ReplaySampling{ReplaySampling::Rule::none},
            slot_.earlier.scans};
  }

  bool lease(const Extent& extent) {
    lease_ = pool_.scratch().lease(slot_.stream_key, description_.bytes(extent), slot_.graph);
    if (lease_.data != nullptr) extent_ = extent;
    return lease_.data != nullptr;
  }

  // With too little memory it does without the copy, then verifies only a part of the batch, and at
  // last only scans.
  void find_memory() {
    const int64_t batch = operation_.as<RoutineCall>().batch;
    const auto may_copy = [&](int64_t members) {
      return options_.must_copy || members * description_.copy_bytes() <= options_.copy_limit;
    };
    if (options_.level == CheckLevel::verify) {
      const Extent whole{{0, batch}, true};
      if (may_copy(batch) && lease(whole)) return;
      // A captured call must not allocate, because such a graph could be instantiated only once.
      if (options_.must_copy && !slot_.captured())
        allocated_ = pool_.gpu().allocate_async(description_.bytes(whole), stream_);
      if (allocated_ != nullptr) extent_ = whole;
      if (allocated_ != nullptr || lease({whole.verified})) return;
      for (int64_t members = batch / 2; members > 0; members /= 2) {
        const auto first = static_cast<int64_t>(options_.seed % (batch - members + 1));
        if (lease({{first, first + members}, may_copy(members)})) return;
      }
    }
    lease({});
  }

  Status enqueue(bool before) const {
    constexpr int64_t kElementsPerBlock = 8 * int64_t{kScanThreads};
    const ScanParams shared = pool_.memory_of(slot_);
    routines::Params params = memory() != nullptr ? description_.params(extent_, memory(), before)
                                                  : routines::Params{.before = before};
    params.state = shared.state;
    params.report = shared.report;
    params.control = shared.control;
    params.shared = shared.shared;
    params.capture_buffers = shared.capture_buffers;
    params.capture_bytes = shared.capture_bytes;
    params.captured = slot_.captured();
    params.repair = options_.repair && !params.result_on_host;
    params.gate = gate();
    params.seed = {static_cast<uint32_t>(options_.seed),
                   slot_.captured() ? &shared.state->scans : nullptr};
    const Device& gpu = pool_.gpu();
    const int64_t blocks = std::min(ceil_div(description_.elements(), kElementsPerBlock),
                                    int64_t{2} * gpu.properties().sm_count);
    return gpu.launch(gpu.kernel("truegemm_check_routine"),
                      {.blocks = blocks, .threads = kScanThreads}, stream_, params);
  }

  double predicted_ns() const {
    constexpr double kStepsNs = 60'000;
    constexpr double kShareOfPeak = 0.1;
    return kStepsNs + operation_.bytes() / (kShareOfPeak * pool_.gpu().properties().bytes_per_ns);
  }

  const Operation& operation_;
  routines::Description description_;
  CheckOptions options_;
  GpuCheckPool& pool_;
  GpuCheckPool::Slot slot_;
  Stream stream_;
  Extent extent_;
  CheckMemory::Lease lease_;
  void* allocated_ =
      nullptr;       // It takes the place of the lease if a copy must be made and does not fit.
  Status enqueued_;  // The outcome of before().
};

}  // namespace

std::unique_ptr<Check> create_gpu_routine_check(const CheckRequest& request) {
  Stream stream = request.launch.stream;
  const std::optional<GpuCheckPool::Slot> slot =
      request.options.replays.rule == ReplaySampling::Rule::none ? request.pool->idle_slot(stream)
                                                                 : request.pool->acquire(stream);
  return slot ? std::make_unique<GpuRoutineCheck>(request, *slot) : nullptr;
}

}  // namespace tg
