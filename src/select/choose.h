// Which backend runs a problem.
#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"

namespace tg {

struct Choice {
  const Backend* backend = nullptr;
  std::shared_ptr<const Plan> plan;
  int solution = -1;  // -1 is the backend's own choice.
  std::string why;
  bool pinned = false;  // A tuning file has it for this very problem.
};

// The backend of that name, or with an empty name the best one that can run the problem.
Result<Choice> choose(const Problem& problem, const Limits& limits, std::string_view name);

// Every solution that can run it: by backend, and in one by predicted time.
std::vector<Choice> solutions_for(const Problem& problem, const Limits& limits);

std::vector<Choice> solutions_of(const Backend& backend, const Problem& problem,
                                 const Limits& limits);

// Whether this plan of `hopper`'s is anywhere near the GPU's peak.
bool suits_hopper(const Problem& problem, const Plan& plan);

// Whether cuBLAS would fall back to its pre-Hopper kernels, fused checks would save time, or a BLAS
// would be far from its peak. Cheap enough for every call.
bool may_beat_vendor(const Problem& problem, const Limits& limits);

// Whether a call that adds C should stay with the vendor, though `backend` wins without C.
bool loses_with_c(std::string_view backend, const Problem& problem, const Limits& limits);

// The preferred backend, or one of ours that should beat the vendor's library; or else none.
Choice instead_of_vendor(const Problem& problem, const Limits& limits);

}  // namespace tg
