#include "select/choose.h"

#include <algorithm>

#include "select/vendor_model.h"

namespace tg {
namespace {

struct Rule {
  bool (*enumerates)(const Backend& backend, const Problem& problem, const Limits& limits);
  bool (*accepts)(const Plan& plan, const Problem& problem, const Limits& limits);
  std::string (*why)(const Problem& problem, const Limits& limits);
};

constexpr auto kAcceptsAll = [](const Plan&, const Problem&, const Limits&) { return true; };

// The reasons to take a problem away from the vendor's library, the strongest first.
constexpr Rule kRules[] = {
    {.enumerates = [](const Backend& backend, const Problem&,
                      const Limits& limits) { return backend.name == limits.preferred; },
     .accepts = kAcceptsAll,
     .why = [](const Problem&, const Limits&) { return text("it is the preferred backend"); }},
    {.enumerates =
         [](const Backend& backend, const Problem&, const Limits& limits) {
           return backend.traits.plans_for_free_sms && limits.hint.sms != 0;
         },
     .accepts = [](const Plan& plan, const Problem& problem,
                   const Limits&) { return is_competitive(problem, plan); },
     .why = [](const Problem&,
               const Limits& limits) { return text("it plans for {}", hint_text(limits.hint)); }},
    {.enumerates =
         [](const Backend& backend, const Problem&, const Limits& limits) {
           return backend.traits.tuned_for_small && limits.deterministic;
         },
     .accepts = kAcceptsAll,
     .why = [](const Problem&,
               const Limits&) { return text("its bits do not depend on the number of threads"); }},
    {.enumerates =
         [](const Backend& backend, const Problem& problem, const Limits& limits) {
           return backend.traits.tuned_for_small && may_beat_vendor(problem, limits);
         },
     .accepts = kAcceptsAll,
     .why = [](const Problem&, const Limits&) { return text("the product is small or skinny"); }},
    {.enumerates =
         [](const Backend& backend, const Problem& problem, const Limits& limits) {
           return backend.traits.rivals_vendor && may_beat_vendor(problem, limits);
         },
     .accepts = beats_vendor,
     .why =
         [](const Problem& problem, const Limits&) {
           if (vendor_lacks_tensor_cores(problem)) {
             return text("it splits {} for the tensor cores, which cuBLAS leaves idle",
                         info(problem.a.type).name);
           }
           if (is_decode(problem)) return text("it reads the weights of a few tokens faster");
           return std::string(misaligned(problem) ? "cuBLAS is slow on misaligned matrices"
                                                  : "its fused checks save reading D again");
         }},
};

// The rules above have already taken each f32 product that gains from being split.
bool would_split_in_vain(const Backend& backend, const Problem& problem) {
  return backend.traits.rivals_vendor && part_type(problem.a.type) == Type::f32;
}

// It applies only where the first backend would need a second kernel for the bias or the
// activation.
constexpr Rule kFusedEpilogue = {
    .enumerates =
        [](const Backend& backend, const Problem& problem, const Limits&) {
          return backend.traits.fuses_epilogue && !would_split_in_vain(backend, problem);
        },
    .accepts = kAcceptsAll,
    .why = [](const Problem&,
              const Limits&) { return text("it has the epilogue, which the library lacks"); }};

constexpr Rule kChallenger = {
    .enumerates = [](const Backend& backend, const Problem&,
                     const Limits&) { return backend.traits.tuned_for_small; },
    .accepts = kAcceptsAll,
    .why = [](const Problem&, const Limits&) { return std::string(); }};

constexpr Rule kChallengerOnGpu = {
    .enumerates =
        [](const Backend& backend, const Problem& problem, const Limits& limits) {
          return backend.traits.rivals_vendor && is_close_to_vendor(problem, limits);
        },
    .accepts = [](const Plan& plan, const Problem& problem,
                  const Limits&) { return is_worth_timing(problem, plan); },
    .why = [](const Problem&, const Limits&) { return std::string(); }};

Result<Choice> prepare(const Backend& backend, const Problem& problem, const Limits& limits) {
  if (!backend.serves(problem.memory)) {
    return unsupported("{} does not work on {} memory", backend.name,
                       problem.memory == Memory::host ? "host" : "device");
  }
  for (const std::string& name : split(limits.disabled, ',')) {
    if (trimmed(name) == backend.name)
      return unsupported("{} is switched off by TRUEGEMM_DISABLE", backend.name);
  }
  if (limits.solution >= backend.solutions)
    return invalid("{} has {}", backend.name, counted(backend.solutions, "solution"));
  Prepared plan = backend.prepare(problem, limits);
  TG_TRY(plan);
  return Choice{&backend, std::move(*plan), limits.solution};
}

void rank(std::vector<Choice>& candidates) {
  std::ranges::stable_sort(candidates, {},
                           [](const Choice& choice) { return choice.plan->predicted_ns(); });
}

std::optional<Choice> best_under(const Rule& rule, const Problem& problem, const Limits& limits) {
  std::vector<Choice> candidates;
  for (const Backend& backend : backends()) {
    if (!backend.serves(problem.memory) || !rule.enumerates(backend, problem, limits)) continue;
    if (Result<Choice> choice = prepare(backend, problem, limits); choice.ok())
      candidates.push_back(std::move(*choice));
  }
  std::erase_if(candidates,
                [&](const Choice& choice) { return !rule.accepts(*choice.plan, problem, limits); });
  if (candidates.empty()) return std::nullopt;
  rank(candidates);
  candidates.front().why = rule.why(problem, limits);
  return std::move(candidates.front());
}

// Preparing a backend may load its library, so the later ones are left alone once one has
// succeeded.
Result<Choice> first_that_can_run(const Problem& problem, const Limits& limits) {
  std::string reasons;
  for (const Backend& backend : backends()) {
    if (!backend.serves(problem.memory) || would_split_in_vain(backend, problem)) continue;
    Result<Choice> choice = prepare(backend, problem, limits);
    if (choice.ok()) {
      choice->why =
          reasons.empty() ? "it is the first choice" : "those before it cannot: " + reasons;
      return choice;
    }
    reasons += text("{}{}", reasons.empty() ? "" : "; ", choice.status().message());
  }
  return unsupported("no backend can run it: {}", reasons);
}

}  // namespace

Result<Choice> choose_by_rules(const SelectionRequest& request) {
  const Problem& problem = request.problem;
  for (const Rule& rule : kRules) {
    if (std::optional<Choice> best = best_under(rule, problem, request.limits))
      return std::move(*best);
  }
  if (request.can_forward) return Choice();
  Result<Choice> first = first_that_can_run(problem, request.limits);
  if (!first.ok() || !first->plan->has_separate_epilogue()) return first;
  return best_under(kFusedEpilogue, problem, request.limits).value_or(*first);
}

std::optional<Choice> challenger_on_host(const Problem& problem, const Limits& limits) {
  return best_under(kChallenger, problem, limits);
}

std::optional<Choice> challenger_on_gpu(const Problem& problem, const Limits& limits) {
  return best_under(kChallengerOnGpu, problem, limits);
}

Result<Choice> choose(const Problem& problem, const Limits& limits, std::string_view name) {
  if (name.empty()) return choose_by_rules({problem, limits});
  const Result<const Backend*> backend = find_backend(name);
  TG_TRY(backend);
  Result<Choice> choice = prepare(**backend, problem, limits);
  TG_TRY(choice);
  choice->why = "it was named";
  choice->named = true;
  return choice;
}

std::vector<Choice> solutions_of(const Backend& backend, const Problem& problem,
                                 const Limits& limits) {
  std::vector<Choice> all;
  Limits own = limits;
  for (own.solution = 0; own.solution < backend.solutions; ++own.solution) {
    if (const Result<Choice> choice = prepare(backend, problem, own); choice.ok())
      all.push_back(*choice);
  }
  rank(all);
  return all;
}

std::vector<Choice> solutions_for(const Problem& problem, const Limits& limits) {
  std::vector<Choice> all;
  for (const Backend& backend : backends())
    std::ranges::move(solutions_of(backend, problem, limits), std::back_inserter(all));
  return all;
}

bool can_route_on(const DeviceProperties& gpu) {
  return std::ranges::any_of(backends(), [&](const Backend& backend) {
    return backend.traits.rivals_vendor && backend.runs_on(gpu);
  });
}

// On a misaligned problem or without tensor cores, the vendor's library loses far more than C costs
// the other backend.
bool loses_with_c(const Choice& choice, const Problem& problem, const Limits& limits) {
  return choice.backend != nullptr && choice.backend->traits.slow_with_c &&
         choice.backend->name != limits.preferred && !misaligned(problem) &&
         !vendor_lacks_tensor_cores(problem);
}

}  // namespace tg
