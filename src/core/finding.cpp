#include "core/finding.h"

#include "core/text.h"

namespace tg {

std::string algorithm_text(const Algorithm& algorithm) {
  const auto [id, tile, stages, splits] = algorithm;
  if (id < 0) return "the library's own choice of algorithm";
  if (tile == 0 && stages == 0 && splits == 0) return text("algorithm {}", id);
  return text("algorithm {} with tile {}, stages {} and split-K {}", id, tile, stages, splits);
}

std::string kernel_text(const char* kernel, const Algorithm& algorithm) {
  return algorithm.id < 0 ? kernel : text("{}, {}", kernel, algorithm_text(algorithm));
}

}  // namespace tg
