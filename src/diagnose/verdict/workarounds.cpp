#include "diagnose/verdict/workarounds.h"

#include <algorithm>
#include <cstdlib>

#include "diagnose/trial/vendors.h"
#include "platform/library.h"

namespace tg::diagnose {
namespace {

class WorkaroundSearch {
 public:
  WorkaroundSearch(Experimenter& experimenter, const Step& step, const Experiment& serial,
                   Conclusion& conclusion)
      : experimenter_(experimenter),
        conclusion_(conclusion),
        setup_(conclusion.subject.setup),
        facts_(conclusion.subject.facts),
        on_gpu_(setup_.gpu >= 0),
        step_(step),
        serial_(serial) {}

  void run() {
    vary_threads();
    if (on_gpu_) {
      vary_algorithm();
    } else {
      vary_kernel();
    }
    vary_precision();
    if (!on_gpu_) try_repair();
  }

 private:
  // Returns the setup that a user would get by exporting `variables`. If they set the thread count,
  // the child does not also set it through the library's API.
  Setup exporting(const Variables& variables, int threads) const {
    Setup setup = experimenter_.with_threads(threads);
    if (variables.contains("OMP_NUM_THREADS")) {
      setup.variables = setup.all_variables();
      setup.threads = 0;
    }
    for (const auto& [variable, value] : variables) setup.variables[variable] = value;
    return setup;
  }

  // Returns whether the variables also fix every cell that failed in doctor's sweep. They might
  // merely move the size or the thread count at which the fault begins.
  bool fixes_failed_cells(const std::string& name, const Variables& variables) {
    std::map<int, Experiments> by_threads;
    for (const Experiment& cell : conclusion_.sweep) {
      if (cell.bad())
        by_threads[cell.threads].push_back(&experimenter_.add(name + ", " + cell.name, cell.step));
    }
    Experiment all{name + ", in each cell that had failed"};
    for (const auto& [threads, cells] : by_threads) {
      // Three executions suffice, since the main experiment has ruled out chance and some cells are
      // slow.
      experimenter_.repeat_until(exporting(variables, threads), cells,
                                 [](const Experiment& e) { return e.bad() || e.executions >= 3; });
      for (const Experiment* cell : cells) all.subject.add(cell->subject);
    }
    if (!by_threads.empty())
      experimenter_.add_evidence(text("{}: {}", all.name, outcome_text(all)));
    return !all.bad();
  }

  bool try_export(const std::string& name, const Variables& variables, std::string advice) {
    const Experiment& tried =
        experimenter_.attempt(name, exporting(variables, setup_.threads), step_);
    return tried.clean() && fixes_failed_cells(name, variables) &&
           experimenter_.offer_workaround(tried, {"", variables, std::move(advice)});
  }

  void vary_threads() {
    if (conclusion_.cause != Cause::threading_bug) return;
    if (step_.callers > 1) {
      Step single = step_;
      single.callers = 1;
      experimenter_.offer_workaround(
          on_gpu_ ? serial_ : experimenter_.attempt("with one caller", setup_, single),
          {.advice = "make one call at a time"});
    }
    if (on_gpu_) return;
    if (facts_.runtimes.size() > 1 && !setup_.runtimes.empty()) {
      Setup apart = setup_;
      apart.runtimes.clear();
      const std::string loaded = printable(shell_line(setup_.runtimes));
      if (experimenter_.attempt("without " + loaded, apart, step_).clean())
        conclusion_.summary += text(": its OpenMP runtime clashes with {}", loaded);
    }
    for (const Variables& layer : other_threading(facts_))
      try_export("with " + assignments(layer), layer, "change its threading, and keep its threads");
    std::vector<int> counts = thread_counts(setup_.threads);
    std::ranges::reverse(counts);
    for (const int threads : counts) {
      if (threads < setup_.threads &&
          try_export("with " + counted(threads, "thread"), thread_variables(facts_, threads),
                     "use fewer threads"))
        break;
    }
  }

  void vary_kernel() {
    const std::vector<Variables> kernels = other_kernels(facts_, best_isa());
    if (kernels.empty())
      experimenter_.add_unproven("no other kernel was tried, as none is known for this library");
    for (const Variables& kernel : kernels) {
      if (try_export("with " + assignments(kernel), kernel, "use an older, slower kernel")) break;
    }
  }

  // The alternatives share their processes, since opening a GPU takes a second.
  void vary_algorithm() {
    if (!step_.is_product()) return;
    Experiments others;
    const auto add_other = [&](std::string_view backend, int solution) {
      Step step = step_;
      step.backend = backend_index(backend);
      step.solution = solution;
      others.push_back(&experimenter_.add(solution < 0
                                              ? text("the {} backend", backend)
                                              : text("cuBLASLt's algorithm of rank {}", solution),
                                          step));
    };
    for (int solution = 0; solution < 3; ++solution) add_other("cublaslt", solution);
    for (const std::string_view backend : {"cublas", "hopper"}) {
      if (backend != setup_.backend) add_other(backend, -1);
    }
    experimenter_.repeat_until_conclusive(setup_, others);
    bool offered = false;
    for (const Experiment* other : others) {
      experimenter_.record(*other);
      offered = offered || experimenter_.offer_workaround(*other, {.advice = "use " + other->name});
    }
  }

  void vary_precision() {
    const Problem& p = step_.spec.problem;
    if (is_integer(p.a.type) || is_fp8(p.a.type)) return;
    const bool widens = part_type(p.a.type) != Type::f64;
    Type type = widens && size_of(p.a.type) >= 4 ? Type::f64 : Type::f32;
    if (is_complex(p.a.type)) type = widens ? Type::c128 : Type::c64;
    Step step = step_;
    step.spec.problem = retyped(p, type);
    const Experiment& other = experimenter_.attempt(text("in {}", info(type).name), setup_, step);
    if (widens)
      experimenter_.offer_workaround(other, {.advice = text("compute it in {}", info(type).name)});
  }

  void try_repair() {
    Step step = step_;
    step.repair = true;
    std::string preload = own_library_path("libtruegemm_preload.so");
    if (const char* others = std::getenv("LD_PRELOAD"); others != nullptr && *others != '\0')
      preload += text(":{}", others);
    Workaround repair{.advice = "have truegemm replace each wrong result, as `run --repair` does"};
    // LD_PRELOAD cannot hold a path with a space, but `truegemm run` works around that.
    if (preload.find(' ') == std::string::npos) {
      repair.variables = {{"LD_PRELOAD", preload}, {"TRUEGEMM_REPAIR", "1"}};
    } else {
      repair.command = "truegemm run --repair -- PROGRAM";
    }
    experimenter_.offer_workaround(experimenter_.attempt("with repair", setup_, step), repair);
  }

  Experimenter& experimenter_;
  Conclusion& conclusion_;
  const Setup& setup_;  // The setup under which the call fails.
  const LibraryFacts& facts_;
  bool on_gpu_;
  const Step& step_;
  const Experiment& serial_;
};

}  // namespace

void try_workarounds(Experimenter& experimenter, const Step& failing, const Experiment& serial,
                     Conclusion& conclusion) {
  WorkaroundSearch(experimenter, failing, serial, conclusion).run();
}

}  // namespace tg::diagnose
