#include "check/host_scan.h"

#include <algorithm>
#include <cmath>

#include "check/cpu_kernels.h"
#include "core/element.h"

namespace tg {

Census take_census(const Problem& problem, const Operand& operand, const void* data) {
  Census census{};
  const bool by_columns = operand.column_major();
  const int64_t length = by_columns ? problem.m : problem.n;
  const bool vectorised = size_of(operand.type) >= 4;
  for (int64_t batch = 0; batch < problem.batch; ++batch) {
    for (int64_t line = 0; line < (by_columns ? problem.n : problem.m); ++line) {
      const void* first = advanced(
          data, operand.type, batch * operand.batch_stride + line * operand.leading_dimension());
      if (vectorised && cpu_kernels().all_finite(first, operand.type == Type::f64, length))
        continue;
      for (int64_t i = 0; i < length; ++i) {
        const double value = load(operand.type, first, i);
        if (std::isfinite(value)) continue;
        const NonFinite kind = class_of(value);
        const Position at{batch, by_columns ? i : line, by_columns ? line : i};
        ++census.count[kind];
        census.not_first[kind] =
            std::max<uint64_t>(census.not_first[kind], ~ordinal_of(problem, at));
      }
    }
  }
  return census;
}

}  // namespace tg
