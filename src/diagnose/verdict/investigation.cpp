#include "diagnose/verdict/investigation.h"

#include <algorithm>
#include <cstdlib>

#include "backends/backend.h"
#include "diagnose/trial/child.h"
#include "diagnose/trial/installed.h"
#include "diagnose/trial/vendors.h"
#include "diagnose/verdict/shrink.h"
#include "platform/library.h"

namespace tg::diagnose {
namespace {

using Experiments = std::vector<Experiment*>;

// That a condition under which it does fail passes for right.
constexpr double kChance = 1e-3;
// A fault in one process of three escapes this many once in 400,000 times.
constexpr int kMostReplays = 32;
constexpr int kCallers = 4;
constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

std::string outcome_text(const Experiment& experiment) {
  if (experiment.subject.trials == 0)
    return "not tried: " + (experiment.skipped.empty() ? "no time was left" : experiment.skipped);
  const std::string words = to_text(experiment.subject);
  return experiment.control.bad() ? words + "; the control " + to_text(experiment.control) : words;
}

class Investigation {
 public:
  Investigation(Lab& lab, double seconds, Conclusion& conclusion)
      : lab_(lab),
        conclusion_(conclusion),
        setup_(conclusion.subject.setup),
        facts_(conclusion.subject.facts),
        on_gpu_(setup_.gpu >= 0),
        slice_(seconds / 6),
        deadline_(seconds_now() + seconds) {}

  void run(const Experiment& first) {
    if (!reproduce(first)) return;
    weigh_the_failure();
    if (!blame_hardware()) {
      blame_the_library();
      vary_threads();
      on_gpu_ ? vary_algorithm() : vary_variables();
      vary_precision();
      if (!on_gpu_ && step_.is_product()) try_repair();
      find_smallest();
    }
    if (conclusion_.workarounds.empty()) doubt("no workaround that was tried made it right");
  }

 private:
  void note(std::string line) { conclusion_.evidence.push_back(std::move(line)); }
  void doubt(std::string line) { conclusion_.unproven.push_back(std::move(line)); }

  void conclude(Cause cause, std::string summary) {
    conclusion_.cause = cause;
    conclusion_.summary = std::move(summary);
  }

  Experiment& add(std::string name, const Step& step) {
    return conclusion_.experiments.emplace_back(Experiment{std::move(name), step});
  }

  // Takes them in one fresh process after another, until each is settled or its time is up.
  template <typename Settled>
  void pursue(const Setup& setup, Experiments open, Settled settled) {
    const double end = std::min(seconds_now() + slice_, deadline_);
    do {
      std::ranges::stable_sort(open, {}, &Experiment::visits);
      const Facts facts = lab_.run(setup, open, std::max(end - seconds_now(), slice_ / 4));
      if (&setup == &setup_ && !facts.runtimes.empty()) facts_.runtimes = facts.runtimes;
      std::erase_if(open, [&](const Experiment* e) { return !e->skipped.empty() || settled(*e); });
    } while (!open.empty() && seconds_now() < end);
  }

  void settle(const Setup& setup, const Experiments& experiments) {
    pursue(setup, experiments,
           [this](const Experiment& e) { return e.bad() || e.visits >= needed_; });
  }

  void record(const Experiment& e) {
    (e.subject.trials > 0 ? conclusion_.evidence : conclusion_.unproven)
        .push_back(text("{}: {}", e.name, outcome_text(e)));
    if (e.clean() && e.visits < needed_) {
      doubt(text("{}: it may have been right by chance, as there was time for {} of {} processes",
                 e.name, e.visits, needed_));
    }
  }

  const Experiment& attempt(std::string name, const Setup& setup, const Step& step) {
    Experiment& experiment = add(std::move(name), step);
    settle(setup, {&experiment});
    record(experiment);
    return experiment;
  }

  bool offer(const Experiment& tried, Workaround workaround) {
    if (!tried.clean()) return false;
    workaround.trial = to_text(tried.subject);
    if (!workaround.variables.empty())
      workaround.command = "export " + assignments(workaround.variables);
    conclusion_.workarounds.push_back(std::move(workaround));
    return true;
  }

  // As a shell would pass them: nothing else holds the library to them.
  Setup exporting(const Variables& variables, int threads) const {
    Setup setup = with_threads(threads);
    if (variables.contains("OMP_NUM_THREADS")) {
      setup.variables = setup.all_variables();
      setup.threads = 0;
    }
    for (const auto& [variable, value] : variables) setup.variables[variable] = value;
    return setup;
  }

  // A setting may only move the size or the count of threads at which the fault begins.
  bool cures_the_sweep(const std::string& name, const Variables& variables) {
    std::map<int, Experiments> by_threads;
    for (const Experiment& cell : conclusion_.sweep) {
      if (cell.bad()) by_threads[cell.threads].push_back(&add(name + ", " + cell.name, cell.step));
    }
    Experiment all{name + ", in each cell that had failed"};
    for (const auto& [threads, cells] : by_threads) {
      // The main experiment has ruled out chance, and some of these are slow.
      pursue(exporting(variables, threads), cells,
             [](const Experiment& e) { return e.bad() || e.visits >= 3; });
      for (const Experiment* cell : cells) all.subject.add(cell->subject);
    }
    if (!by_threads.empty()) note(text("{}: {}", all.name, outcome_text(all)));
    return !all.bad();
  }

  bool try_export(const std::string& name, const Variables& variables, std::string advice) {
    const Experiment& tried = attempt(name, exporting(variables, setup_.threads), step_);
    return tried.clean() && cures_the_sweep(name, variables) &&
           offer(tried, {"", variables, std::move(advice)});
  }

  Setup with_threads(int threads) const {
    Setup setup = setup_;
    setup.threads = threads;
    return setup;
  }

  // Goes on past the first failure, to learn the rate.
  bool replay(Experiment& experiment, const Setup& setup) {
    constexpr int kEnoughFailures = 5;
    const int most = experiment.visits + (on_gpu_ ? kMostReplays / 8 : kMostReplays);
    pursue(setup, {&experiment}, [&](const Experiment& e) {
      return e.bad_visits >= kEnoughFailures || e.visits >= most;
    });
    record(experiment);
    return experiment.bad();
  }

  bool reproduce(const Experiment& first) {
    Experiment& replayed = conclusion_.experiments.emplace_back(first);
    replayed.name = on_gpu_ ? to_text(first.step)
                            : text("{} with {}", to_text(first.step), threads_text(setup_.threads));
    replay(replayed, setup_);
    // One failure that never comes again says nothing of its cause.
    if (replayed.bad_visits > std::min(first.bad_visits, 1)) failing_ = &replayed;
    if (failing_ == nullptr && replayed.subject.trials > 0) provoke(first.step);
    if (failing_ != nullptr) return true;
    if (first.bad()) note(failure_text(first.subject.bad() ? first.subject : first.control));
    conclude(Cause::not_reproduced,
             replayed.subject.trials == 0
                 ? text("the call could not be replayed: {}", replayed.skipped)
                 : text("{} did not fail again", name_of(conclusion_.subject)));
    doubt(
        "a rare race, a passing fault of the hardware, or a stray write by the program itself "
        "would all look like this; `truegemm doctor --seconds 600` tries for longer");
    return false;
  }

  // Harder conditions than the recorded ones.
  void provoke(Step step) {
    const int most = thread_counts(static_cast<int>(usable_cores().size())).back();
    if (!on_gpu_ && setup_.threads < most) {
      Experiment& threaded = add("with " + threads_text(most), step);
      if (replay(threaded, with_threads(most))) return adopt(threaded);
    }
    if (!on_gpu_) {
      pin(step, [](const Experiment& e) { return e.bad() || e.visits >= kMostReplays / 4; });
      const auto bad = std::ranges::find_if(pinned_, &Experiment::bad);
      if (bad != pinned_.end()) {
        if (replay(**bad, with_threads(1))) return adopt(**bad);
      }
      record_pinned();
    }
    step.callers = kCallers;
    Experiment& shared = add(text("with {} at once", callers_text(kCallers)), step);
    if (replay(shared, setup_)) adopt(shared);
  }

  void adopt(const Experiment& experiment) {
    failing_ = &experiment;
    setup_.threads = experiment.threads;
  }

  static std::string threads_text(int threads) { return counted(threads, "thread"); }
  std::string callers_text(int callers) const {
    return counted(callers, on_gpu_ ? "stream" : "caller");
  }

  void weigh_the_failure() {
    const Score& score = failing_->subject.bad() ? failing_->subject : failing_->control;
    needed_ = draws_needed(failing_->bad_visits, failing_->visits, kChance);
    step_ = failing_->step;
    // A fault in every call needs few of them.
    if (score.bad_trials == score.trials) step_.repeats = 2;
    note(failure_text(score));
    if (score.worst.bad()) {
      note(score.outputs.size() == 1
               ? "every trial gave the same bits"
               : text("the same inputs gave {} distinct outputs", score.outputs.size()));
    }
    if (failing_->control.clean())
      note("the control, our own kernels in the same processes: " + to_text(failing_->control));
    if (failing_->control.trials == 0) doubt("no independent backend ran beside it as a control");
  }

  template <typename Settled>
  void pin(Step step, Settled settled) {
    pinned_.clear();
    step.callers = 1;
    for (const int core : usable_cores()) {
      step.core = core;
      pinned_.push_back(&add(text("one thread on core {}", core), step));
    }
    pursue(with_threads(1), pinned_, settled);
  }

  void record_pinned() {
    alone_ = {.name = "one thread, pinned to each core in turn"};
    size_t untried = 0;
    for (const Experiment* core : pinned_) {
      alone_.subject.add(core->subject);
      alone_.control.add(core->control);
      alone_.visits += core->visits;
      untried += core->subject.trials == 0 ? 1 : 0;
    }
    record(alone_);
    if (untried > 0) doubt(text("{} of {} cores were not tried", untried, pinned_.size()));
  }

  bool blame_a_core() {
    pin(step_, [this](const Experiment& e) { return e.visits >= needed_; });
    // Failures on a few cores may be chance, until there are enough of them.
    const auto undecided = [this] {
      const size_t bad = std::ranges::count_if(pinned_, &Experiment::bad);
      return bad > 0 && 2 * bad <= pinned_.size() && suspect_cores(pinned_).empty();
    };
    if (undecided()) pursue(with_threads(1), pinned_, [&](const auto&) { return !undecided(); });
    record_pinned();
    if (pinned_.size() == 1) doubt("only one core can be used here, so it may be that core");
    if (undecided()) doubt("it failed on only some cores, but too seldom to blame them");
    const std::vector<int> suspects = suspect_cores(pinned_);
    if (suspects.empty()) return false;

    Setup others = setup_;
    bool control_too = false;
    for (const Experiment* core : pinned_) {
      core->bad() ? record(*core) : others.cores.push_back(core->step.core);
      control_too = control_too || core->control.bad();
    }
    conclude(Cause::hardware_suspect,
             text("the fault follows core{} {}{}", suspects.size() > 1 ? "s" : "",
                  core_list(suspects), control_too ? ", through every backend" : ""));
    if (!control_too) {
      doubt(
          "the control was right on that core, so the fault needs this library's instructions, "
          "or is in code that it runs only there");
    }
    Step unpinned = step_;
    unpinned.core = -1;
    const std::string list = core_list(others.cores);
    offer(attempt("on the other cores", others, unpinned),
          {text("taskset -c {} PROGRAM", list), {}, "keep the program off that core"});
    return true;
  }

  bool blame_a_gpu() {
    Step single = step_;
    single.callers = 1;
    alone_ = step_.callers > 1 ? attempt("with one stream", setup_, single) : *failing_;
    std::vector<GpuProperties> twins = usable_gpus();
    std::erase_if(twins, [&](const GpuProperties& gpu) {
      return gpu.ordinal == setup_.gpu || gpu.name != facts_["device"];
    });
    if (twins.empty()) {
      doubt("there is no second GPU of this model here, so it may be this one");
      return false;
    }
    // Our ordinals count within the list that is set already.
    const size_t ordinal = twins[0].ordinal;
    const char* visible = std::getenv(kVisibleGpus);
    const Variables only_it = {
        {kVisibleGpus, visible != nullptr ? split(visible, ',').at(ordinal) : text("{}", ordinal)}};
    Setup twin = setup_;
    twin.gpu = 0;
    twin.variables.insert(only_it.begin(), only_it.end());
    if (!offer(attempt(text("on GPU {}", ordinal), twin, step_), {"", only_it, "use another GPU"}))
      return false;
    conclude(Cause::hardware_suspect,
             text("the fault follows GPU {}, at {}", setup_.gpu, facts_["address"]));
    return true;
  }

  bool blame_hardware() {
    if (on_gpu_ ? blame_a_gpu() : blame_a_core()) return true;
    if (!failing_->control.bad()) return false;
    // The library may have written over the control's memory.
    Setup without{.backend = std::string(control_for(setup_.backend, step_.recipe.problem)),
                  .gpu = setup_.gpu,
                  .threads = setup_.threads};
    Step step = step_;
    step.backend = -1;
    if (!attempt("the control, without the library", without, step).subject.bad()) return false;
    conclude(Cause::hardware_suspect, "two independent backends fail on this machine");
    doubt("no one core or GPU stands out, which leaves the memory, the power or the heat");
    return true;
  }

  void blame_the_library() {
    const std::string name = name_of(conclusion_.subject);
    const bool concurrent = setup_.threads > 1 || step_.callers > 1;
    if (concurrent && alone_.clean()) {
      conclude(Cause::threading_bug, text("{} fails with several {}, and not with one", name,
                                          on_gpu_ ? "streams" : "threads"));
    } else {
      conclude(Cause::library_bug,
               text("{} fails even with one {}", name, on_gpu_ ? "stream" : "thread, on any core"));
    }
  }

  void vary_threads() {
    if (conclusion_.cause != Cause::threading_bug) return;
    if (step_.callers > 1) {
      Step single = step_;
      single.callers = 1;
      offer(on_gpu_ ? alone_ : attempt("with one caller", setup_, single),
            {.advice = "make one call at a time"});
    }
    if (on_gpu_) return;
    if (facts_.runtimes.size() > 1 && !setup_.runtimes.empty()) {
      Setup apart = setup_;
      apart.runtimes.clear();
      const std::string loaded = printable(shell_line(setup_.runtimes));
      if (attempt("without " + loaded, apart, step_).clean())
        conclusion_.summary += text(": its OpenMP runtime clashes with {}", loaded);
    }
    for (const Variables& layer : other_threading(facts_))
      try_export("with " + assignments(layer), layer, "change its threading, and keep its threads");
    std::vector<int> counts = thread_counts(setup_.threads);
    std::ranges::reverse(counts);
    for (const int threads : counts) {
      if (threads < setup_.threads &&
          try_export("with " + threads_text(threads), thread_variables(facts_, threads),
                     "use fewer threads"))
        break;
    }
  }

  void vary_variables() {
    const std::vector<Variables> kernels = other_kernels(facts_, best_isa());
    if (kernels.empty()) doubt("no other kernel was tried, as none is known for this library");
    for (const Variables& kernel : kernels) {
      if (try_export("with " + assignments(kernel), kernel, "use an older, slower kernel")) break;
    }
  }

  // In one process, since a GPU takes a second to open.
  void vary_algorithm() {
    Experiments others;
    const auto add_other = [&](std::string_view backend, int solution) {
      Step step = step_;
      step.backend = backend_index(backend);
      step.solution = solution;
      others.push_back(&add(solution < 0 ? text("the {} backend", backend)
                                         : text("cuBLASLt's algorithm of rank {}", solution),
                            step));
    };
    for (int solution = 0; solution < 3; ++solution) add_other("cublaslt", solution);
    for (const std::string_view backend : {"cublas", "hopper"}) {
      if (backend != setup_.backend) add_other(backend, -1);
    }
    settle(setup_, others);
    bool offered = false;
    for (const Experiment* other : others) {
      record(*other);
      offered = offered || offer(*other, {.advice = "use " + other->name});
    }
  }

  void vary_precision() {
    const Problem& p = step_.recipe.problem;
    if (is_integer(p.a.type) || is_fp8(p.a.type)) return;
    const bool widens = part_type(p.a.type) != Type::f64;
    Type type = widens && size_of(p.a.type) >= 4 ? Type::f64 : Type::f32;
    if (is_complex(p.a.type)) type = widens ? Type::c128 : Type::c64;
    Step step = step_;
    step.recipe.problem = retyped(p, type);
    const Experiment& other = attempt(text("in {}", info(type).name), setup_, step);
    if (widens) offer(other, {.advice = text("compute it in {}", info(type).name)});
  }

  void try_repair() {
    Step step = step_;
    step.repair = true;
    std::string preload = own_library_path("libtruegemm_preload.so");
    if (const char* others = std::getenv("LD_PRELOAD"); others != nullptr && *others != '\0')
      preload += text(":{}", others);
    Workaround repair{.advice = "have truegemm replace each wrong result, as `run --repair` does"};
    // LD_PRELOAD splits at spaces, which `run` has a way round.
    if (preload.find(' ') == std::string::npos) {
      repair.variables = {{"LD_PRELOAD", preload}, {"TRUEGEMM_REPAIR", "1"}};
    } else {
      repair.command = "truegemm run --repair -- PROGRAM";
    }
    offer(attempt("with repair", setup_, step), repair);
  }

  void find_smallest() {
    Experiment smallest = *failing_;
    if (step_.captured) {
      Step step = step_;
      step.captured = false;
      const Experiment& random = attempt("on random data", setup_, step);
      if (random.subject.bad()) smallest = random;
    }
    smallest.step.repeats = step_.repeats;
    const double end = std::min(seconds_now() + 2 * slice_, deadline_);
    const bool whole = shrink(smallest, [&](const Experiments& candidates) {
      // One bad process shows most of those that can fail.
      pursue(setup_, candidates, [&](const Experiment& e) {
        return e.visits >= needed_ || std::ranges::any_of(candidates, &Experiment::bad);
      });
      return seconds_now() < end;
    });
    note(text("the smallest failing call found is {}", to_text(smallest.step)));
    if (!whole) doubt("a smaller call may fail too: the time for that search ran out");
    conclusion_.smallest = smallest;
  }

  Lab& lab_;
  Conclusion& conclusion_;
  Setup& setup_;  // Under which it fails.
  Facts& facts_;
  bool on_gpu_;
  double slice_;  // For one experiment.
  double deadline_;
  const Experiment* failing_ = nullptr;
  Step step_;
  int64_t needed_ = 0;  // Processes in which a condition must be right.
  Experiments pinned_;
  Experiment alone_;  // With one thread and one caller.
};

}  // namespace

void investigate(Lab& lab, const Experiment& first, double seconds, Conclusion& conclusion) {
  Investigation(lab, seconds, conclusion).run(first);
}

}  // namespace tg::diagnose
