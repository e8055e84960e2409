#include "check/explain.h"

#include <cmath>
#include <utility>

namespace tg {
namespace {

Origin origin_of(const Taints& taints) {
  const std::pair<Origin, uint32_t> operands[] = {{Origin::a, taints.a},
                                                  {Origin::b, taints.b},
                                                  {Origin::c, taints.c},
                                                  {Origin::bias, taints.bias},
                                                  {Origin::scale, taints.scale}};
  // A NaN explains any outcome by itself, so it goes before an Inf in an earlier operand.
  for (const uint32_t classes : {1U << kNan, ~0U}) {
    for (const auto& [origin, taint] : operands) {
      if ((taint & classes) != 0) return origin;
    }
  }
  return Origin::none;
}

}  // namespace

Fault explain(const Problem& problem, const Evidence& evidence) {
  if (evidence.wrong_lines > 0) {
    return {.kind = Kind::wrong_result,
            .at = evidence.at,
            .elements = evidence.elements,
            .got = evidence.got,
            .expected = evidence.exact.value,
            .bound = evidence.bound,
            .suspect_rows = evidence.suspect_lines,
            .confirmed_rows = evidence.wrong_lines};
  }
  Fault fault{.kind = std::isnan(evidence.got) ? Kind::nan : Kind::inf,
              .origin = origin_of(evidence.taints),
              .at = evidence.at,
              .elements = evidence.elements,
              .got = evidence.got};
  if (fault.origin != Origin::none) return fault;
  const ErrorModel model(problem);
  if (model.may_overflow(evidence.exact)) {
    fault.origin = Origin::overflow;
  } else {
    fault.kind = Kind::wrong_result;
    fault.expected = evidence.exact.value;
    fault.bound = model.bound(evidence.exact);
  }
  return fault;
}

}  // namespace tg
