#include "check/host_scan.h"

#include <algorithm>
#include <cmath>

#include "check/cpu_kernels.h"
#include "core/element.h"

namespace tg {

Census take_census(const Gemm& gemm, const Operand& operand, const void* data) {
  Census census{};
  const bool by_columns = operand.column_major();
  const bool vectorised = size_of(operand.type) >= 4;
  for (int64_t batch = 0; batch < gemm.problem.batch; ++batch) {
    const Range lines = gemm.range(by_columns ? Axis::n : Axis::m, batch);
    const Range along = gemm.range(by_columns ? Axis::m : Axis::n, batch);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const void* start =
          advanced(operand.base(data, batch), operand.type,
                   batch * operand.batch_stride + line * operand.leading_dimension());
      if (vectorised && cpu_kernels().all_finite(advanced(start, operand.type, along.begin),
                                                 operand.type == Type::f64, along.size())) {
        continue;
      }
      for (int64_t i = along.begin; i < along.end; ++i) {
        const double value = load(operand.type, start, i);
        if (std::isfinite(value)) continue;
        const NonFinite kind = class_of(value);
        const Position at{batch, by_columns ? i : line, by_columns ? line : i};
        ++census.count[kind];
        census.not_first[kind] =
            std::max<uint64_t>(census.not_first[kind], ~ordinal_of(gemm.problem, at));
      }
    }
  }
  return census;
}

}  // namespace tg
