#include "runtime/layer_roles.h"

#include <algorithm>
#include <map>

#include "platform/fork_mutex.h"
#include "platform/labels.h"

namespace tg {
namespace {

// python/truegemm/_layers.py adds this to a layer's name.
constexpr std::string_view kBackward = " (backward)";

using Sides = std::pair<int64_t, int64_t>;  // The shorter comes first.
Sides sides_of(int64_t rows, int64_t cols) { return std::minmax(rows, cols); }

// It is never destroyed, because a call may come from a destructor that runs later.
struct Weights {
  std::map<std::string, Sides, std::less<>> by_layer;

  static Weights& get() {
    static Weights& instance = *new Weights;
    return instance;
  }
};

}  // namespace

void note_weight(std::string_view layer, int64_t rows, int64_t cols) {
  const std::lock_guard lock(ForkMutex<Weights>::get());
  Weights::get().by_layer[tidy_name(layer)] = sides_of(rows, cols);
}

MatrixRoles roles_in(const Finding& finding) {
  std::string_view layer = finding.layer;
  if (layer.empty() || finding.framework != "pytorch" ||
      finding.shape.kind != OperationKind::product) {
    return {};
  }
  const bool is_backward = layer.ends_with(kBackward);
  if (is_backward) layer.remove_suffix(kBackward.size());
  const std::string flowing = is_backward ? "gradient" : "activation";

  const std::lock_guard lock(ForkMutex<Weights>::get());
  const auto weight = Weights::get().by_layer.find(layer);
  if (weight == Weights::get().by_layer.end()) return {.d = flowing};
  const auto [m, n, k] = finding.shape.sizes;
  const bool fits_a = weight->second == sides_of(m, k);
  const bool fits_b = weight->second == sides_of(k, n);
  // The weight's own gradient is made without the weight.
  const bool fits_d = is_backward && weight->second == sides_of(m, n);
  if (fits_a == fits_b || fits_d) return {.d = flowing};
  return {fits_a ? "weight" : flowing, fits_b ? "weight" : flowing, flowing};
}

}  // namespace tg
