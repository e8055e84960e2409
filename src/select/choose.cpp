#include "select/choose.h"

#include <algorithm>

namespace tg {
namespace {

// cuBLAS on a misaligned problem, at the best that we have measured: better to leave a call that we
// would have won than to take one and lose.
constexpr double kVendorFlopsPerNs = 240'000;
constexpr double kVendorLaunchNs = 4000;
constexpr double kVendorBytesPerNs = 2000;

double vendor_ns(const Problem& p) {
  const auto elements = [&](int64_t rows, int64_t cols) {
    return static_cast<double>(rows) * static_cast<double>(cols) * static_cast<double>(p.batch);
  };
  const double bytes = (elements(p.m, p.k) + elements(p.k, p.n)) * size_of(p.a.type) +
                       elements(p.m, p.n) * size_of(p.d.type);
  return kVendorLaunchNs + std::max(p.flops() / kVendorFlopsPerNs, bytes / kVendorBytesPerNs);
}

Result<Choice> prepare_with(const Backend& backend, const Problem& problem, const Limits& limits) {
  if (!backend.serves(problem.memory)) {
    return unsupported("{} does not work on {} memory", backend.name,
                       problem.memory == Memory::host ? "host" : "device");
  }
  Prepared plan = backend.prepare(problem, limits);
  TG_TRY(plan);
  return Choice{&backend, std::move(*plan)};
}

Choice own_kernels_if_faster(const Problem& problem, const Limits& limits) {
  if (!slow_in_vendor_library(problem)) return {};
  const Result<Choice> ours = prepare_with(**find_backend("hopper"), problem, limits);
  return ours.ok() && ours->plan->predicted_ns() < vendor_ns(problem) ? *ours : Choice();
}

}  // namespace

bool slow_in_vendor_library(const Problem& p) {
  return p.memory == Memory::device && !p.empty() && size_of(p.a.type) == 2 &&
         !(lines_aligned(p.a, p.batch) && lines_aligned(p.b, p.batch) &&
           lines_aligned(p.d, p.batch));
}

std::shared_ptr<const Plan> faster_than_vendor(const Problem& problem, const Limits& limits) {
  return own_kernels_if_faster(problem, limits).plan;
}

Result<Choice> choose(const Problem& problem, const Limits& limits, std::string_view name) {
  if (!name.empty()) {
    const Result<const Backend*> backend = find_backend(name);
    TG_TRY(backend);
    return prepare_with(**backend, problem, limits);
  }
  if (Choice ours = own_kernels_if_faster(problem, limits); ours.plan) return ours;
  std::string reasons;
  for (const Backend& backend : backends()) {
    if (!backend.serves(problem.memory)) continue;
    Result<Choice> choice = prepare_with(backend, problem, limits);
    if (choice.ok()) return choice;
    reasons += text("{}{}", reasons.empty() ? "" : "; ", choice.status().message());
  }
  return unsupported("no backend can run it: {}", reasons);
}

}  // namespace tg
