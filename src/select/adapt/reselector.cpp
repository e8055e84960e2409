#include "select/adapt/reselector.h"

#include "core/shape_key.h"
#include "platform/log.h"

namespace tg::adapt {
namespace {

constexpr const char* kDoing = "timing a launch";
constexpr size_t kMostKeys = 1024;
constexpr size_t kMostInFlight = 256;

}  // namespace

size_t Reselector::Key::operator()(const Key& key) const {
  return ShapeKey::of(key.problem).hash() + static_cast<size_t>(key.hint.sms);
}

void Reselector::announce(const Candidates& candidates, std::string_view how) const {
  if (!logs_) return;
  const std::shared_ptr<const Plan>& plan = candidates.plans[candidates.timings.fastest()];
  say(text("adaptive: {} {} {}", candidates.label, how,
           plan ? plan->kernel_name() : "its own plan"));
}

std::shared_ptr<Reselector::Candidates> Reselector::make_candidates(const Original& original,
                                                                    const SmHint& hint) const {
  const Problem& p = original.problem;
  std::vector<std::shared_ptr<const Plan>> plans = alternatives(original, hint);
  if (!times_candidates_) plans.resize(1);
  const PlanTimings timings =
      hint.sms == 0 && plans.size() == 2
          ? PlanTimings::of_two(original.challenger_is_favoured ? 0 : 1)
          : PlanTimings(plans.size(), hint.bursts, plans[0] ? plans[0]->predicted_ns() : 0);
  auto candidates = std::make_shared<Candidates>(
      Candidates{std::move(plans), timings,
                 text("{} {} on {}", info(p.a.type).name, shape_text(p.m, p.n, p.k, p.batch),
                      hint_text(hint))});
  announce(*candidates, "goes to");
  return candidates;
}

const std::shared_ptr<const Plan>& Reselector::select(const Original& original,
                                                      const SmHint& hint) {
  last_ = nullptr;
  if (hint.sms == 0 && original.limits.hint.sms == 0 && !original.challenger) return original.plan;
  const Key key{
      original.problem,      original.limits, hint,           original.plan->kernel_name(),
      original.only_backend, original.pinned, original.adds_c};
  auto found = candidates_.find(key);
  if (found == candidates_.end()) {
    if (candidates_.size() == kMostKeys) candidates_.clear();
    found = candidates_.emplace(key, make_candidates(original, hint)).first;
    // The first call runs the original plan if that is a candidate, because a library loads its
    // kernel then, where the program expects it. At a later call, the load could wait for a
    // cotenant that is waiting for the program.
    last_ = found->second.get();
    if (!last_->plans.back()) return original.plan;
  }
  Candidates& candidates = *found->second;
  last_ = &candidates;
  const bool timed = candidates.timings.wants_time() && has_spare_events();
  const size_t index = timed ? candidates.timings.start() : candidates.timings.next_untimed();
  const std::shared_ptr<const Plan>& plan =
      candidates.plans[index] ? candidates.plans[index] : original.plan;
  if (timed) {
    // A checked launch starts with the check's kernels, whichever plan it has.
    const double overlap_ns = original.limits.checked ? 0 : plan->launch_overlap_ns();
    in_flight_.push_back({spare_.back(), found->second, index, overlap_ns});
    spare_.pop_back();
    timing_now_ = true;
  }
  return plan;
}

bool Reselector::has_spare_events() {
  if (!spare_.empty() || in_flight_.size() == kMostInFlight) return !spare_.empty();
  const Result<Event> start = gpu_.create_event(Device::Timing::on, kDoing);
  if (!start.ok()) return false;
  const Result<Event> stop = gpu_.create_event(Device::Timing::on, kDoing);
  if (!stop.ok()) {
    gpu_.destroy_event(*start);
    return false;
  }
  spare_.push_back({*start, *stop});
  return true;
}

void Reselector::before(Stream stream) {
  if (!timing_now_) return;
  TimedLaunch& timed = in_flight_.back();
  timed.valid = gpu_.record(timed.events.start, stream, kDoing).ok();
}

void Reselector::after(Stream stream, bool ran) {
  if (!std::exchange(timing_now_, false)) return;
  TimedLaunch& timed = in_flight_.back();
  timed.valid = gpu_.record(timed.events.stop, stream, kDoing).ok() && timed.valid && ran;
}

void Reselector::collect() {
  if (in_flight_.empty()) return;
  const OutsideCapture outside_capture(gpu_);
  for (; !in_flight_.empty(); in_flight_.pop_front()) {
    const auto& [events, candidates, index, launch_overlap_ns, valid] = in_flight_.front();
    if (!gpu_.has_passed(events.stop)) return;
    const Result<double> ns =
        valid ? gpu_.elapsed_ns(events.start, events.stop) : invalid("the launch failed");
    if (candidates->timings.finish(index, ns.ok() ? std::max(*ns - launch_overlap_ns, 1.0) : 0))
      announce(*candidates, "was fastest in");
    spare_.push_back(events);
  }
}

}  // namespace tg::adapt
