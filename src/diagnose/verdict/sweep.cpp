#include "diagnose/verdict/sweep.h"

#include <algorithm>
#include <random>
#include <utility>

#include "backends/backend.h"
#include "bench/case.h"
#include "diagnose/trial/child.h"
#include "diagnose/trial/vendors.h"
#include "diagnose/verdict/investigation.h"
#include "diagnose/verdict/survey.h"

namespace tg::diagnose {
namespace {

struct Size {
  int64_t m, n, k;
  double weight;  // Its relative share of the time.
  // The calls to make in each process. Even a bad process may get most of them right.
  int min_repeats = 2;
};

// The odd sizes exercise partial tiles. Known data races start at 1024, where a library first uses
// all its threads.
constexpr Size kSizes[] = {{67, 61, 71, 1, 8},       {256, 256, 256, 3, 6}, {515, 509, 521, 4, 4},
                           {1024, 1024, 1024, 8, 4}, {2048, 2048, 2048, 6}, {4096, 4096, 4096, 4}};
constexpr Size kGpuSizes[] = {{67, 61, 71, 1}, {512, 512, 512, 2}, {2048, 2048, 2048, 4}};

// The time is divided into this many rounds. A cheap cell runs in every round.
constexpr double kRounds = 24;
// The survey of all routines gets up to this share of the time.
constexpr double kShareOfSurvey = 0.4;

struct Cell {
  Experiment* experiment;
  double weight;
  // The next smaller cell of the same kind, whose time predicts this one's.
  const Cell* smaller;
  double credit = 0;  // The seconds that this cell may still spend.

  // A cheap cell runs in every process, whatever its credit, because a fault may show in only a few
  // processes.
  bool is_cheap() const {
    const Step& step = experiment->step;
    return step.spec.problem.m == kSizes[0].m &&
           step.min_repeats * experiment->subject.fastest < 0.05;
  }

  double predicted_seconds() const {
    if (experiment->executions > 0) return experiment->seconds;
    if (smaller == nullptr) return 0;
    const auto flops = [](const Cell& cell) { return cell.experiment->step.spec.problem.flops(); };
    const Experiment& known = *smaller->experiment;
    if (known.subject.trials == 0) return INFINITY;
    // The last term is for generating and judging the data, which grows more slowly than the calls'
    // time.
    const double ratio = flops(*this) / flops(*smaller);
    const double calls =
        known.subject.fastest + (known.control.trials > 0 ? known.control.fastest : 0);
    return experiment->step.min_repeats * calls * ratio +
           1e-7 * std::pow(flops(*this) / 2, 2.0 / 3);
  }
};

// The cells that have the same thread count, and so can share a process.
struct Row {
  int threads;
  std::deque<Cell> cells;
  bool has_run = false;
};

class Sweep {
 public:
  Sweep(TrialRunner& runner, Conclusion& conclusion) : runner_(runner), conclusion_(conclusion) {
    if (conclusion.subject.setup.backend == kCusolver) {
      lay_out_for_cusolver();
    } else if (conclusion.subject.setup.gpu >= 0) {
      lay_out_for_gpu();
    } else {
      lay_out_for_cpu();
    }
  }

  void run(double seconds, const Progress& progress) {
    const double start = seconds_now();
    double last_progress = start;
    std::vector<Row*> order;
    order.reserve(rows_.size());
    for (Row& row : rows_) order.push_back(&row);
    std::minstd_rand engine;
    for (bool any_open = true; any_open && seconds_now() < start + seconds;) {
      const double round = std::max(seconds / kRounds, 2 * start_up_ * std::ssize(rows_));
      any_open = give_credit(round);
      // In a fixed order, a fault that shows in every third process could always miss the same row.
      std::ranges::shuffle(order, engine);
      for (Row* row : order) {
        if (!row->has_run || seconds_now() < start + seconds) run_row(*row, start + seconds);
      }
      if (seconds_now() < last_progress + std::max(seconds / 20, 2.0)) continue;
      last_progress = seconds_now();
      const TrialStats sum = total();
      progress(text("{}: {:.0f} of {:.0f} s, {} bad in {}", name_of(conclusion_.subject),
                    last_progress - start, seconds, sum.bad_trials, counted(sum.trials, "trial")));
    }
  }

  TrialStats total() const {
    TrialStats sum;
    for (const Experiment& cell : conclusion_.sweep) sum.add(cell.subject);
    return sum;
  }

 private:
  const Cell* add(const Step& step, double weight, const Cell* smaller = nullptr) {
    Row& row = rows_.back();
    conclusion_.sweep.push_back({to_text(step), step, row.threads});
    return &row.cells.emplace_back(Cell{&conclusion_.sweep.back(), weight, smaller});
  }

  static Step step_of(Type type, const Size& size) {
    return {.spec = {plain_problem(type, size.m, size.n, size.k, Memory::host)}};
  }

  void lay_out_for_cpu() {
    const std::vector<int> cores = usable_cores();
    const std::vector<int> counts = thread_counts(static_cast<int>(cores.size()));
    for (const int threads : counts) {
      rows_.push_back({threads});
      // Data races show soonest with the most threads.
      const double share = threads == counts.back() ? std::ssize(counts) - 1 : 1;
      for (const Type type : {Type::f32, Type::f64}) {
        const Cell* smaller = nullptr;
        for (const Size& size : kSizes) {
          Step step = step_of(type, size);
          step.min_repeats = size.min_repeats;
          smaller = add(step, share * size.weight, smaller);
        }
        for (const Routine routine : {Routine::gesv, Routine::potrf}) {
          const char triangle = routine == Routine::potrf ? 'L' : '\0';
          add(step_for({.routine = routine, .type = type, .triangle = triangle},
                       {kSizes[1].m, kSizes[1].n, 1}),
              share / 2);
        }
      }
      Step shared = step_of(Type::f32, kSizes[1]);
      shared.callers = 4;
      if (threads <= 2) add(shared, 2);
      // Some libraries have kernels for the smallest sizes that need no shared buffer.
      for (const Size& size : {Size{12, 12, 12}, Size{110, 110, 110}}) {
        Step small = step_of(Type::f64, size);
        small.callers = 4;
        small.burst = burst_for(small);
        if (threads == 1) add(small, 2);
      }
      for (size_t i = 0; i < cores.size() && threads == 1; ++i) {
        Step pinned = step_of(Type::f32, kSizes[1]);
        pinned.core = cores[i];
        add(pinned, 8.0 / std::max<double>(std::ssize(cores), 4));
      }
    }
  }

  void lay_out_for_gpu() {
    rows_.push_back({0});
    const auto add_sizes = [this](bench::Case kind, int backend) {
      const Cell* smaller = nullptr;
      for (const auto& [m, n, k, weight, min_repeats] : kGpuSizes) {
        if (is_fp8(kind.type) && k % 16 != 0) continue;
        std::tie(kind.m, kind.n, kind.k) = std::tie(m, n, k);
        smaller =
            add({.spec = {kind.problem(Memory::device)}, .backend = backend}, weight, smaller);
      }
    };
    for (const Type type : {Type::f32, Type::bf16, Type::f16, Type::f64})
      add_sizes({.type = type}, -1);
    const int lt = backend_index("cublaslt");
    add_sizes({.compute = Compute::tf32}, lt);
    add_sizes({.type = Type::bf16, .bias = true}, lt);
    add_sizes({.trans_a = true, .type = Type::e4m3}, lt);
    const bench::Case square{.m = 512, .n = 512, .k = 512, .type = Type::bf16};
    add({.spec = {square.problem(Memory::device)}, .callers = 4}, 2);
  }

  void lay_out_for_cusolver() {
    rows_.push_back({0});
    for (const SymbolIndex index : {SymbolIndex::cusolverDnXgetrf, SymbolIndex::cusolverDnXpotrf}) {
      for (const Type type : {Type::f32, Type::f64}) {
        const Cell* smaller = nullptr;
        for (const Size& size : kGpuSizes)
          smaller =
              add(gpu_steps_for(kSymbols[static_cast<size_t>(index)], type, {size.m, size.m, 1})[0],
                  size.weight, smaller);
      }
    }
  }

  // Returns whether any cell can still run.
  bool give_credit(double seconds) {
    std::vector<Cell*> open;
    double weights = 0;
    for (Row& row : rows_) {
      for (Cell& cell : row.cells) {
        if (!cell.experiment->skipped.empty() || !is_finite(cell.predicted_seconds())) continue;
        open.push_back(&cell);
        weights += cell.weight;
      }
    }
    for (Cell* cell : open) {
      const double share = seconds * cell->weight / weights;
      cell->credit += share;
      cell->experiment->step.seconds = std::min(share / 2, 1.0);
    }
    return !open.empty();
  }

  void run_row(Row& row, double deadline) {
    std::vector<Cell*> due;
    std::vector<Experiment*> experiments;
    for (Cell& cell : row.cells) {
      const double predicted_seconds = cell.predicted_seconds();
      // The smallest cell of each kind is predicted to take no time, so it runs at least once.
      const bool affordable =
          cell.is_cheap() || predicted_seconds <= std::min(cell.credit, deadline - seconds_now());
      if (!cell.experiment->skipped.empty() || !(affordable || predicted_seconds == 0)) continue;
      due.push_back(&cell);
      experiments.push_back(cell.experiment);
    }
    if (due.empty()) return;
    Setup setup = conclusion_.subject.setup;
    setup.threads = row.threads;
    const double start = seconds_now();
    // A row's first run has only the smallest cells, which may overrun so that each is tried.
    constexpr double kOverrunSeconds = 1;
    const double overrun = std::exchange(row.has_run, true) ? 0 : kOverrunSeconds;
    const LibraryFacts facts = runner_.run(setup, experiments, std::max(deadline - start, overrun));
    start_up_ = seconds_now() - start;
    for (Cell* cell : due) {
      cell->credit -= cell->experiment->seconds;
      start_up_ -= cell->experiment->seconds;
    }
    std::vector<std::string>& runtimes = conclusion_.subject.facts.runtimes;
    if (facts.runtimes.size() > runtimes.size()) runtimes = facts.runtimes;
  }

  TrialRunner& runner_;
  Conclusion& conclusion_;
  std::deque<Row> rows_;
  double start_up_ = 0;  // The seconds that the last process spent outside its steps.
};

void note_gaps(Conclusion& conclusion) {
  std::map<std::string, int> reasons;
  for (const Experiment& cell : conclusion.sweep) {
    if (cell.subject.trials > 0) continue;
    ++reasons[cell.skipped.empty() ? "they need more --seconds" : cell.skipped];
  }
  for (const auto& [reason, cells] : reasons)
    conclusion.unproven.push_back(text("{} not tried: {}", counted(cells, "cell"), reason));
}

void note_speed(Conclusion& conclusion) {
  constexpr double kSlow = 4;
  const Experiment* largest = nullptr;
  for (const Experiment& cell : conclusion.sweep) {
    const bool plain = cell.threads == 1 && cell.step.callers == 1 && cell.step.core < 0;
    if (plain && cell.step.spec.problem.d.type == Type::f32 && cell.control.trials > 0)
      largest = &cell;
  }
  if (largest == nullptr || !is_finite(largest->subject.fastest)) return;
  if (const double ratio = largest->subject.fastest / largest->control.fastest; ratio > kSlow) {
    conclusion.notes.push_back(
        text("it is slow: {} takes {:.0f} times as long as in the control", largest->name, ratio));
  }
}

// Returns the failed cell that is cheapest to reproduce, or null. A product with one caller is
// preferred, and so is a failure that came more than once, which is likelier to come again.
const Experiment* cheapest_failure(const std::deque<Experiment>& cells) {
  const auto cost = [](const Experiment& e) {
    const bool indirect = !e.step.is_product() || e.step.callers > 1;
    const bool once = e.subject.bad_trials + e.control.bad_trials == 1;
    return std::tuple(indirect, once, e.step.flops() * (e.executions + 1) / e.bad_executions);
  };
  const Experiment* best = nullptr;
  for (const Experiment& cell : cells) {
    if (cell.bad() && (best == nullptr || cost(cell) < cost(*best))) best = &cell;
  }
  return best;
}

}  // namespace

Conclusion sweep_library(TrialRunner& runner, const Subject& subject, double seconds,
                         const Progress& progress) {
  Conclusion conclusion{subject};
  Sweep sweep(runner, conclusion);
  const double start = seconds_now();
  survey_routines(runner, kShareOfSurvey * seconds, conclusion);
  sweep.run(seconds - std::min(seconds_now() - start, kShareOfSurvey * seconds), progress);
  conclusion.notes = notes_on(conclusion.subject.facts, cpu_name(), best_isa());
  note_speed(conclusion);
  note_gaps(conclusion);
  if (const Experiment* failure = cheapest_failure(conclusion.sweep)) {
    progress(text("{} failed {}; looking for the cause", name_of(subject), failure->name));
    conclusion.subject.setup.threads = failure->threads;
    Experiment first = *failure;
    first.step.seconds = Step().seconds;
    investigate(runner, first, std::max(seconds, 30.0), conclusion);
    return conclusion;
  }
  const TrialStats total = sweep.total();
  conclusion.summary = total.trials > 0 ? text("{} was {}", name_of(subject), to_text(total))
                                        : text("{} could not be tried", name_of(subject));
  if (total.trials > 0) {
    conclusion.unproven.emplace_back(
        "a clean cell of N trials or processes rules out only a fault in more than about 3 in N");
  }
  return conclusion;
}

}  // namespace tg::diagnose
