#include "select/learner.h"

#include <algorithm>
#include <bit>

#include "core/shape_key.h"
#include "platform/cpu.h"
#include "platform/jump_safe_lock.h"
#include "platform/log.h"
#include "platform/threads.h"
#include "select/tuning_file.h"

namespace tg {
namespace {

constexpr int64_t kNsBetweenSaves = 1'000'000'000;
// A calibration says nothing of a smaller call, whose time is mostly overhead.
constexpr double kLeastCalibratedFlops = 1e5;
constexpr std::string_view kShortPathWord = " on the short path";

// Rounds a size down to the least of its class: 1 to 8 stand alone, and then come 12, 16, 24...
int64_t least_of_class(int64_t size) {
  const int dropped = size <= 8 ? 0 : static_cast<int>(std::bit_width<uint64_t>(size)) - 2;
  return size >> dropped << dropped;
}

std::array<int64_t, 4> sizes_of_class(const Problem& p) {
  const auto [m, n] = p.d.column_major() ? std::pair(p.m, p.n) : std::pair(p.n, p.m);
  return {least_of_class(m), least_of_class(n), least_of_class(p.k), least_of_class(p.batch)};
}

std::string reason(const Contest& contest, const std::string& otherwise) {
  if (contest.measured_speedup() == 0) return otherwise;
  return text("the program's library took {:.2f} times as long on calls like it",
              contest.measured_speedup());
}

}  // namespace

void Learner::use_file(std::string path) {
  const JumpSafeLock lock(mutex_);
  if (path == path_) return;
  write_file();
  path_ = std::move(path);
  kept_.reset();
}

const LearnedResults& Learner::kept() {
  if (!kept_) kept_ = read_learned(learned_path(path_));
  return *kept_;
}

Choice Learner::enter(const SelectionRequest& request, const Choice& usual, Choice own) {
  const Problem& p = request.problem;
  const auto layouts = static_cast<uint8_t>(ShapeKey::of(p).options * 4 +
                                            static_cast<int>(with_column_major_d(p).d.fill));
  const Family family{request.host_library, thread_count(request.limits.threads), layouts};
  const Key key{family, own.backend, own.solution, sizes_of_class(p)};
  const JumpSafeLock lock(mutex_);
  auto found = classes_.find(key);
  if (found == classes_.end())
    found = classes_.emplace(key, new_class(request, key, usual, own)).first;
  own.problem_class = found->second.get();
  own.why = reason(own.problem_class->in_pipeline, own.problem_class->why);
  return own;
}

Contest::Prior Learner::calibrated(const SelectionRequest& request, const Family& family,
                                   const Backend& backend) {
  const Problem& p = request.problem;
  // A library may be slow on skinny products alone, or on all but those.
  constexpr int64_t kSkinnySide = 32;
  const std::pair key{family, std::min({p.m, p.n, p.k}) <= kSkinnySide};
  auto found = calibrations_.find(key);
  if (found == calibrations_.end()) {
    if (!Calibration::is_worthwhile(p) || request.operands == nullptr) return {};
    const int64_t start = steady_ns();
    found = calibrations_.emplace(key, Calibration::measure(request, backend)).first;
    calibrating_ns_ += steady_ns() - start;
  }
  const Calibration& calibration = found->second;
  if (!calibration.library_is_slow() || p.flops() < kLeastCalibratedFlops) return {};
  return {Contestant::own, calibration.speedup, SavingBasis::calibrated,
          library_ns_per_flop(request, family, calibration), calibration.library_is_far_slower()};
}

double Learner::library_ns_per_flop(const SelectionRequest& request, const Family& family,
                                    const Calibration& calibration) {
  const int64_t bytes = calibration.bytes_read_for_each_column(request.problem);
  if (bytes == 0 || request.operands == nullptr) return calibration.library_ns_per_flop;
  double& time = column_times_[{family, static_cast<int>(std::bit_width<uint64_t>(bytes))}];
  if (time == 0) {
    const int64_t start = steady_ns();
    time = calibration.time_columns(request);
    calibrating_ns_ += steady_ns() - start;
  }
  return time;
}

std::unique_ptr<ProblemClass> Learner::new_class(const SelectionRequest& request, const Key& key,
                                                 const Choice& usual, const Choice& own) {
  static const std::string& cpu = *new std::string(plain_cell(cpu_name()));
  const HostLibrary& library = *request.host_library;
  const auto& [family, backend, solution, sizes] = key;
  const auto [m, n, k, batch] = sizes;
  const std::string row =
      text("{},{},{},{},{},{},{},{},{},{},{},{}:{},{}", kLearnedFormat, TG_VERSION, cpu,
           std::get<int>(family), plain_cell(library.name), library.routine,
           TuningKey::of(request.problem, request.limits).kind, m, n, k, batch, backend->name,
           solution, request.limits.checked ? "checked" : "unchecked");
  const auto from_file = [&](std::string_view ending, const Contest::Prior& otherwise) {
    const auto found = kept().find(text("{}{}", row, ending));
    if (found == kept().end()) return otherwise;
    return Contest::Prior{.leader = Contest::winner_at(found->second),
                          .speedup = found->second,
                          .basis = SavingBasis::kept,
                          .trusted = true};
  };

  const Contest::Prior unmeasured{.leader = usual.plan ? Contestant::own : Contestant::library,
                                  .trusted = usual.tuned};
  Contest::Prior prior = from_file("", unmeasured);
  if (prior.speedup == 0 && !usual.tuned) {
    const Contest::Prior calibration = calibrated(request, family, *own.backend);
    if (calibration.speedup > 0) prior = calibration;
  }
  std::string why = usual.why;
  if (prior.speedup > 0 && (!usual.tuned || prior.leader == Contestant::library)) {
    why = text("the program's library took {:.2f} times as long in {}", prior.speedup,
               prior.basis == SavingBasis::kept ? "an earlier run" : "a calibration");
  }
  auto made =
      std::make_unique<ProblemClass>(prior, from_file(kShortPathWord, {.leader = prior.leader}));
  made->key = row;
  made->label = text("{} of about {}", library.routine, shape_text(m, n, k, batch));
  made->why = why;
  return made;
}

void Learner::note_result(const ProblemClass& problems, const Contest& contest) {
  const double speedup = contest.measured_speedup();
  if (explains_) {
    say(text("{} goes to {}: {}", problems.label,
             Contest::winner_at(speedup) == Contestant::own ? "our plan" : "the program's library",
             reason(contest, "")));
  }
  const JumpSafeLock lock(mutex_);
  const std::string_view ending = &contest == &problems.on_short_path ? kShortPathWord : "";
  results_[text("{}{}", problems.key, ending)] = {&contest, 0};
  // A worker process may end without running its exit handlers.
  const int64_t now = steady_ns();
  if (next_save_ns_ != 0 && now < next_save_ns_) return;
  if (next_save_ns_ != 0) write_file();
  next_save_ns_ = now + kNsBetweenSaves;
}

void Learner::save() {
  // The process may be exiting from a signal handler that has interrupted the lock's owner.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) write_file();
}

void Learner::write_file() {
  LearnedResults unsaved;
  for (auto& [key, result] : results_) {
    auto& [contest, written] = result;
    const double speedup = contest->measured_speedup();
    if (std::exchange(written, speedup) != speedup) unsaved[key] = speedup;
  }
  if (unsaved.empty()) return;
  const Status status = add_learned(learned_path(path_), unsaved);
  if (!status.ok() && explains_) say_once(text("results are not kept: {}", status.message()));
}

}  // namespace tg
