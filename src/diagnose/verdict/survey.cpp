#include "diagnose/verdict/survey.h"

#include "core/random.h"
#include "core/routines.h"
#include "diagnose/trial/blas_call.h"
#include "diagnose/trial/child.h"
#include "diagnose/trial/gpu_routine_caller.h"

namespace tg::diagnose {
namespace {

struct Pass {
  std::vector<Sizes> shapes;
  int forms;  // How many choices of a routine's options are tried, at the most.
  bool threaded = false;
  bool products_only = false;
};

// Kernels have code of their own for each remainder of their unrolling, up to 8.
std::vector<Sizes> skinny_shapes() {
  std::vector<Sizes> shapes;
  for (int64_t tiny = 1; tiny <= 8; ++tiny) {
    for (const Sizes& shape :
         {Sizes{tiny, tiny, tiny}, {tiny, 37, 70}, {37, tiny, 70}, {70, 37, tiny}})
      shapes.push_back(shape);
  }
  return shapes;
}

// They are in order of cost, so that a short sweep still reaches every routine.
std::vector<Pass> passes() {
  return {{{{5, 3, 2}}, 2},
          {skinny_shapes(), 9, false, true},
          {{{3, 7, 4}, {17, 16, 1}}, 24},
          {{{45, 38, 9}, {4, 70, 33}, {300, 6, 5}}, 3},
          {{{160, 150, 140}}, 1, true}};
}

Step product_step(const RoutineCall& form, Sizes sizes) {
  if (form.routine == Routine::gemv) sizes[1] = 1;
  const bool updates = form.triangle != 0;
  if (updates) sizes[1] = sizes[0];
  const auto [m, n, k] = sizes;
  Problem p = plain_problem(form.type, m, n, k, Memory::host);
  const auto lay_out = [](Operand& operand, char op, int64_t rows, int64_t cols) {
    if (op != 'T' && op != 'C') return;
    // A leading dimension of 1 would make it column-major again.
    operand =
        matrix(operand.type, std::max<int64_t>(cols, 2), true, rows * std::max<int64_t>(cols, 2));
    operand.conjugate = op == 'C';
  };
  lay_out(p.a, form.op, m, k);
  lay_out(p.b, form.op_b, k, n);
  if (updates) p.d.fill = form.triangle == 'U' ? Fill::upper : Fill::lower;
  p.d.hermitian = form.routine == Routine::herk;
  p.c = p.d;
  fit_conjugates(p, form.routine);
  return {.spec = {p, {1.5}, {(m + n + k) % 2 == 0 ? 0 : -0.5}}, .routine = form.routine};
}

std::vector<Experiment> experiments_of(const Pass& pass, std::optional<Routine> left_out) {
  std::vector<Experiment> all;
  size_t turn = 0;
  for (const Type type : {Type::f64, Type::f32, Type::c128, Type::c64}) {
    for (size_t index = 0; index < kRoutines.size(); ++index) {
      const auto routine = static_cast<Routine>(index);
      if (routine == left_out || !info(routine).exists_in(type) ||
          (pass.products_only && !is_product(routine)))
        continue;
      const std::vector<RoutineCall> forms = forms_of(routine, type);
      for (const Sizes& sizes : pass.shapes) {
        for (int i = 0; i < std::min<int64_t>(pass.forms, std::ssize(forms)); ++i) {
          const RoutineCall& form = forms[turn++ % forms.size()];
          Step step = is_product(routine) ? product_step(form, sizes) : step_for(form, sizes);
          step.control = false;
          step.repeats = 1;
          all.push_back({.step = step});
        }
      }
    }
  }
  return all;
}

// They share one process, since opening a GPU takes a second.
std::vector<Experiment> experiments_on_gpu(Family family) {
  std::vector<Experiment> all;
  size_t turn = 0;
  for (const Sizes& sizes : {Sizes{45, 38, 9}, {5, 3, 2}, {300, 6, 5}, {260, 290, 140}}) {
    for (const Symbol& symbol : kSymbols) {
      if (symbol.family != family || *symbol.suffix != '\0') continue;
      for (const Type type : {Type::f64, Type::f32, Type::c128, Type::c64}) {
        const std::vector<Step> steps = gpu_steps_for(symbol, type, sizes);
        if (steps.empty()) continue;
        Step& step = all.emplace_back(Experiment{.step = steps[turn++ % steps.size()]}).step;
        step.control = false;
        step.repeats = 1;
      }
    }
  }
  return all;
}

class Tally {
 public:
  void add(const Experiment& experiment) {
    const Routine routine = experiment.step.routine;
    if (experiment.skipped == kLacksRoutine) lacking_.insert(routine);
    if (experiment.subject.trials == 0) {
      untried_ += experiment.skipped.empty() ? 1 : 0;
    } else if (experiment.bad()) {
      failed_.try_emplace(routine, experiment);
    } else {
      const auto [cell, is_new] = right_.try_emplace({experiment.threads, routine}, experiment);
      if (!is_new) cell->second.subject.add(experiment.subject);
    }
  }

  void conclude(Conclusion& conclusion) {
    for (auto& [key, cell] : right_) {
      cell.name = text("{}, in {}", info(key.second).name, counted(cell.subject.trials, "form"));
      cell.stands_for_many = true;
      conclusion.sweep.push_back(cell);
      lacking_.erase(key.second);
    }
    for (auto& [routine, cell] : failed_) {
      cell.name = to_text(cell.step);
      cell.step.control = true;
      cell.step.repeats = Step().repeats;
      conclusion.sweep.push_back(cell);
      lacking_.erase(routine);
    }
    std::string names;
    for (const Routine routine : lacking_)
      names += text("{}{}", names.empty() ? "" : ", ", info(routine).name);
    if (!names.empty()) conclusion.unproven.push_back("not tried, because it lacks them: " + names);
    if (untried_ > 0) {
      conclusion.unproven.push_back(text("{} of the routines not tried: they need more --seconds",
                                         counted(untried_, "form")));
    }
  }

 private:
  std::map<std::pair<int, Routine>, Experiment> right_;
  std::map<Routine, Experiment> failed_;
  std::set<Routine> lacking_;
  int64_t untried_ = 0;
};

}  // namespace

std::vector<RoutineCall> forms_of(Routine routine, Type type) {
  std::vector<RoutineCall> forms = {{.routine = routine, .type = type}};
  for_each_parameter(RoutineCall(forms[0]), [&](const Parameter& parameter) {
    if (parameter.option == nullptr) return;
    std::vector<RoutineCall> more;
    for (RoutineCall form : forms) {
      for (const char letter : parameter.letters) {
        form.*parameter.option = letter;
        const bool repeats_t = letter == 'C' && !is_complex(type);
        if (!repeats_t && !(form.job == 'O' && form.right_job == 'O')) more.push_back(form);
      }
    }
    forms = std::move(more);
  });
  for (size_t i = 1; i < forms.size(); ++i) std::swap(forms[i], forms[random_bits(0, i) % (i + 1)]);
  return forms;
}

std::vector<Step> gpu_steps_for(const Symbol& symbol, Type type, const Sizes& sizes) {
  std::vector<Step> steps;
  if (symbol.types.sum != type && symbol.types.sum != Type::none) return steps;
  for (const RoutineCall& form : forms_of(symbol.routine, type)) {
    if (const std::optional<Step> step = gpu_step_for(symbol, form, sizes)) steps.push_back(*step);
  }
  return steps;
}

void survey_routines(TrialRunner& runner, double seconds, Conclusion& conclusion,
                     std::optional<Routine> left_out) {
  const double deadline = seconds_now() + seconds;
  Tally tally;
  Setup setup = conclusion.subject.setup;
  const auto run = [&](std::vector<Experiment> experiments) {
    std::vector<Experiment*> pointers(experiments.size());
    std::ranges::transform(experiments, pointers.begin(), [](Experiment& each) { return &each; });
    if (seconds_now() < deadline) runner.run(setup, pointers, deadline - seconds_now());
    for (const Experiment& experiment : experiments) tally.add(experiment);
  };
  if (setup.backend == kCusolver) run(experiments_on_gpu(Family::cusolver));
  if (setup.backend == "cublas") run(experiments_on_gpu(Family::cublas_routine));
  for (const Pass& pass : setup.gpu < 0 ? passes() : std::vector<Pass>()) {
    setup.threads = pass.threaded ? static_cast<int>(usable_cores().size()) : 1;
    run(experiments_of(pass, left_out));
  }
  tally.conclude(conclusion);
}

}  // namespace tg::diagnose
