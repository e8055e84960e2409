#include "select/tuning.h"

#include "platform/log.h"

namespace tg {
namespace {

// Of a backend with a cost model, only the most promising solutions are timed.
constexpr size_t kMostPredicted = 12;

std::shared_ptr<const Plan> try_prepare(const Question& question, std::string_view backend,
                                        int solution) {
  Limits limits = question.limits;
  limits.solution = solution;
  const Result<Choice> choice = choose(question.problem, limits, backend);
  return choice.ok() ? choice->plan : nullptr;
}

std::shared_ptr<const Plan> stand_in_for(const Question& question) {
  if (question.native == nullptr) return nullptr;
  Prepared plan = (*question.native)(question.problem, question.limits);
  return plan.ok() ? std::move(*plan) : nullptr;
}

}  // namespace

Candidate candidate_of(const Choice& choice) {
  if (!choice.plan) return {};
  return {std::string(choice.backend->name), choice.solution, choice.plan, choice.why};
}

std::string explanation(const Problem& p, const Plan* plan, const std::string& why) {
  const Identity identity =
      plan != nullptr ? plan->identity() : Identity{"the program's library", "native"};
  return text("{} {} goes to {} ({}): {}", info(p.a.type).name, shape_text(p.m, p.n, p.k, p.batch),
              identity.library, identity.details(), why);
}

Tuning::Tuning(const Settings& settings)
    : explains_(settings.explain),
      mode_(settings.tuning == "tune" ? Mode::tune : Mode::use),
      path_(settings.tuning_file.empty() ? default_tuning_path() : settings.tuning_file),
      budget_{static_cast<double>(settings.tuning_ms), static_cast<int>(settings.tuning_calls)} {
  if (settings.tuning == "off") mode_ = Mode::off;
}

Tuning::Controls Tuning::controls() {
  const std::lock_guard lock(mutex_);
  return {mode_, path_, budget_};
}

void Tuning::set_controls(const Controls& controls) {
  const std::lock_guard lock(mutex_);
  mode_ = controls.mode;
  budget_ = controls.budget;
  if (std::exchange(path_, controls.path) != controls.path) file_.reset();
}

Tuning::Locked Tuning::locked() {
  std::unique_lock lock(mutex_);
  if (!file_) {
    file_.emplace(path_);
    for (const std::string& note : file_->notes()) say(note);
  }
  return {std::move(lock), *file_};
}

Result<measure::Machine*> Tuning::machine_for(const Limits& limits, Memory memory) {
  std::unique_ptr<measure::Machine>& machine =
      machines_[memory == Memory::host ? nullptr : limits.gpu];
  if (!machine && memory == Memory::host) machine = measure::Machine::host();
  if (machine) return machine.get();
  auto device = measure::Machine::device();
  TG_TRY(device);
  machine = std::move(*device);
  return machine.get();
}

std::vector<Candidate> Tuning::candidates(const Question& question, const Candidate& untuned) {
  const TuningKey key = TuningKey::of(question.problem, question.limits);
  std::vector<Candidate> all;
  if (untuned.plan && !file_->barred(key, untuned.backend, -1)) all.push_back(untuned);
  if (auto plan = stand_in_for(question))
    all.push_back({std::string(TuningEntry::kNative), -1, std::move(plan)});
  const Backend* last = nullptr;
  size_t taken = 0;
  for (const Choice& choice : solutions_for(question.problem, question.limits)) {
    const std::string_view name = choice.backend->name;
    if (std::exchange(last, choice.backend) != choice.backend) taken = 0;
    // These two are for what no other can run.
    const bool slow = (name == "reference" || name == "general") && !all.empty();
    if (!slow && !file_->barred(key, name, choice.solution) && taken++ < kMostPredicted)
      all.push_back(candidate_of(choice));
  }
  return all;
}

Result<TuningEntry> Tuning::measure(const Question& question, const Candidate& untuned) {
  const Locked file = locked();
  std::optional<OutsideCapture> outside_capture;
  if (question.problem.memory == Memory::device) outside_capture.emplace();
  const Result<measure::Machine*> machine = machine_for(question.limits, question.problem.memory);
  TG_TRY(machine);
  const TuningKey key = TuningKey::of(question.problem, question.limits);
  const std::vector<Candidate> field = candidates(question, untuned);
  const Result<Tuned> tuned = tune(**machine, question.problem, field, budget_);
  TG_TRY(tuned);
  for (const auto& [index, what] : tuned->wrong) {
    say(text("while tuning, {} gave a wrong result: {}", field[index].plan->identity().library,
             what));
    bar(key, field[index]);
  }
  const Candidate& winner = field[tuned->winner];
  TuningEntry entry{key,
                    winner.backend,
                    winner.solution,
                    winner.plan->identity().library,
                    tuned->ns / 1000,
                    tuned->default_ns / 1000};
  TG_TRY(file->add(entry));
  return entry;
}

std::optional<Candidate> Tuning::follow(const TuningEntry& entry, const Question& question) {
  const bool exact = entry.key == TuningKey::of(question.problem, question.limits);
  // cuBLASLt numbers its candidates anew for each size.
  if (!exact && entry.backend == "cublaslt" && entry.solution > 0) return std::nullopt;
  const bool native = entry.backend == TuningEntry::kNative;
  const auto plan =
      native ? stand_in_for(question) : try_prepare(question, entry.backend, entry.solution);
  if (!plan) {
    if (exact && !native)
      say_once(text("{}: ignoring results for backend {}, which cannot run them here", path_,
                    entry.backend));
    return std::nullopt;
  }
  if (const std::string library = plan->identity().library; library != entry.library) {
    say_once(text("{}: ignoring results for {}, since this is {}", path_, entry.library, library));
    return std::nullopt;
  }
  const bool as_native =
      native || (question.native != nullptr && entry.backend == "cublaslt" && entry.solution <= 0);
  return as_native ? Candidate() : Candidate{entry.backend, entry.solution, plan};
}

std::optional<Candidate> Tuning::consult(const Question& question, const Candidate& untuned) {
  const auto& [problem, limits, native, may_measure] = question;
  if (mode_ == Mode::off || limits.deterministic || !problem.strided() || problem.extras.any() ||
      problem.a.conjugate || problem.b.conjugate || problem.flops() == 0 || limits.uniform_order ||
      limits.dynamic || !limits.preferred.empty())
    return std::nullopt;
  const Locked file = locked();
  if (file->empty() && !measures()) return std::nullopt;
  const TuningKey key = TuningKey::of(problem, limits);
  const auto saved = [&](bool exact_only) -> std::optional<Candidate> {
    const TuningEntry* entry = file_->nearest(key);
    if (entry == nullptr || (exact_only && entry->key != key) ||
        file_->barred(key, entry->backend, entry->solution))
      return std::nullopt;
    return follow(*entry, question);
  };
  if (measures() && may_measure && !saved(true)) {
    const Result<TuningEntry> entry = measure(question, untuned);
    if (!entry.ok()) say_once(text("tuning: {}", entry.status().message()));
  }
  std::optional<Candidate> tuned = saved(false);
  if (const TuningEntry* other = tuned ? nullptr : file->elsewhere(key)) {
    say_once(text("{}: ignoring results for {}, since this is {}", path_, other->key.device,
                  key.device));
  }
  const bool barred = untuned.plan && file->barred(key, untuned.backend, -1);
  if (!tuned && (!barred || native == nullptr)) return std::nullopt;
  if (!tuned)
    return Candidate{.why = text("{} gave a wrong result for it before", untuned.backend)};
  // The tuner times no checks, and the rules took fused ones because they save more than it finds.
  const auto fuses = [](const Candidate& candidate) {
    return candidate.plan && candidate.plan->fuses_checks();
  };
  if (limits.checked && problem.memory == Memory::device && !barred && fuses(untuned) &&
      !fuses(*tuned))
    return std::nullopt;
  const auto [m, n, k, batch] = file->nearest(key)->key.sizes;
  tuned->why = text("{} has it as the fastest at {}", path_, shape_text(m, n, k, batch));
  tuned->pinned = file->nearest(key)->key == key;
  return tuned;
}

Candidate Tuning::improve(const Question& question, const Candidate& untuned) {
  Candidate chosen = consult(question, untuned).value_or(untuned);
  if (chosen.why.empty()) chosen.why = "no tuning result applies, and the rules say so";
  if (explains_) say(explanation(question.problem, chosen.plan.get(), chosen.why));
  return chosen;
}

Result<Choice> Tuning::choose_for(const Question& question) {
  const Result<Choice> rule = choose(question.problem, question.limits, "");
  TG_TRY(rule);
  const Candidate tuned = improve(question, candidate_of(*rule));
  return Choice{*find_backend(tuned.backend), tuned.plan, tuned.solution, tuned.why, tuned.pinned};
}

void Tuning::bar(const TuningKey& key, const Candidate& candidate) {
  if (mode_ == Mode::off) return;
  const Status status = locked()->add(
      {key, candidate.backend, candidate.solution, candidate.plan->identity().library, 0, 0, true});
  if (!status.ok()) say_once(text("tuning: {}", status.message()));
}

}  // namespace tg
