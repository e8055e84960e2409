#include "select/choose.h"

#include <algorithm>

#include "platform/cpu.h"

namespace tg {
namespace {

// cuBLAS on a misaligned problem, at the best that we have measured: better to leave a call that we
// would have won than to take one and lose.
constexpr double kVendorFlopsPerNs = 260'000;
constexpr double kVendorLaunchNs = 4000;
constexpr double kMemoryBytesPerNs = 4000;
// On an aligned problem we allow that it is this much faster than our kernels.
constexpr double kVendorLead = 0.06;
constexpr double kVendorLeadNs = 1000;

// What a check pays to read D again, which fused checks need not.
double second_reading_ns(const Problem& p, const Limits& limits) {
  return limits.checked ? p.bytes_of(p.d, Axis::m, Axis::n) / kMemoryBytesPerNs : 0;
}

double vendor_fallback_ns(const Problem& p) {
  return kVendorLaunchNs + std::max(p.flops() / kVendorFlopsPerNs, p.bytes() / kMemoryBytesPerNs);
}

double vendor_ns(const Problem& p, double our_ns) {
  return misaligned(p) ? vendor_fallback_ns(p) : (1 - kVendorLead) * our_ns - kVendorLeadNs;
}

Result<Choice> prepare_with(const Backend& backend, const Problem& problem, const Limits& limits) {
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

Result<Choice> prepare_named(std::string_view name, const Problem& problem, const Limits& limits) {
  const Result<const Backend*> backend = find_backend(name);
  TG_TRY(backend);
  return prepare_with(**backend, problem, limits);
}

Choice because(Choice choice, std::string why) {
  choice.why = std::move(why);
  return choice;
}

// Libraries are tuned for large products, and on those only a measurement can tell.
bool small_or_skinny(const Problem& p) {
  constexpr int64_t kSkinnySide = 32;
  constexpr double kSmallFlops = 2 * 64 * 64 * 64;
  static const bool has_vectors = best_isa() != Isa::portable;
  return has_vectors && (std::min(p.m, p.n) <= kSkinnySide || p.flops() <= kSmallFlops);
}

}  // namespace

Choice instead_of_vendor(const Problem& problem, const Limits& limits) {
  if (!limits.preferred.empty()) {
    const Result<Choice> preferred = prepare_named(limits.preferred, problem, limits);
    if (preferred.ok()) return because(*preferred, "it is the preferred backend");
  }
  if (limits.hint.sms != 0) {
    const Result<Choice> ours = prepare_named("hopper", problem, limits);
    if (ours.ok() && suits_hopper(problem, *ours->plan))
      return because(*ours, text("it plans for {}", hint_text(limits.hint)));
  }
  if (!may_beat_vendor(problem, limits)) return {};
  if (problem.memory == Memory::host) {
    const Result<Choice> ours = prepare_named("cpu", problem, limits);
    return ours.ok() ? because(*ours, "the product is small or skinny") : Choice();
  }
  const Result<Choice> ours = prepare_named("hopper", problem, limits);
  if (!ours.ok()) return {};
  const double our_ns = ours->plan->predicted_ns();
  if (our_ns >= vendor_ns(problem, our_ns) + second_reading_ns(problem, limits)) return {};
  return because(*ours, misaligned(problem) ? "cuBLAS is slow on misaligned matrices"
                                            : "its fused checks save reading D again");
}

bool suits_hopper(const Problem& p, const Plan& plan) {
  constexpr double kSlowest = 3;
  return plan.predicted_ns() < kSlowest * vendor_fallback_ns(p);
}

bool may_beat_vendor(const Problem& p, const Limits& limits) {
  if (p.empty() || !p.ordinary()) return false;
  if (p.memory == Memory::host) return small_or_skinny(p);
  return size_of(p.a.type) == 2 && (misaligned(p) || second_reading_ns(p, limits) > kVendorLeadNs);
}

// Our epilogue waits for C, which costs more than any lead that it has on an aligned problem.
bool loses_with_c(std::string_view backend, const Problem& p, const Limits& limits) {
  return backend == "hopper" && limits.preferred != backend && !misaligned(p);
}

Result<Choice> choose(const Problem& problem, const Limits& limits, std::string_view name) {
  if (!name.empty()) {
    const Result<Choice> named = prepare_named(name, problem, limits);
    TG_TRY(named);
    return because(*named, "it was named");
  }
  if (Choice ours = instead_of_vendor(problem, limits); ours.plan) return ours;
  std::string reasons;
  for (const Backend& backend : backends()) {
    if (!backend.serves(problem.memory)) continue;
    Result<Choice> choice = prepare_with(backend, problem, limits);
    if (choice.ok() && choice->plan->passes_over_d()) {
      const Result<Choice> fused = prepare_named("hopper", problem, limits);
      if (fused.ok()) return because(*fused, "it has the epilogue, which the library lacks");
    }
    if (choice.ok())
      return because(*choice, reasons.empty() ? "it is the first choice"
                                              : "those before it cannot: " + reasons);
    reasons += text("{}{}", reasons.empty() ? "" : "; ", choice.status().message());
  }
  return unsupported("no backend can run it: {}", reasons);
}

std::vector<Choice> solutions_of(const Backend& backend, const Problem& problem,
                                 const Limits& limits) {
  std::vector<Choice> all;
  Limits own = limits;
  for (own.solution = 0; own.solution < backend.solutions; ++own.solution) {
    if (const Result<Choice> choice = prepare_with(backend, problem, own); choice.ok())
      all.push_back(*choice);
  }
  std::ranges::stable_sort(all, {},
                           [](const Choice& choice) { return choice.plan->predicted_ns(); });
  return all;
}

std::vector<Choice> solutions_for(const Problem& problem, const Limits& limits) {
  std::vector<Choice> all;
  for (const Backend& backend : backends())
    std::ranges::move(solutions_of(backend, problem, limits), std::back_inserter(all));
  return all;
}

}  // namespace tg
