#include "check/host_check.h"

#include <cmath>
#include <cstring>

#include "backends/reference/reference.h"
#include "check/confirm.h"
#include "check/explain.h"
#include "check/host_scan.h"
#include "core/element.h"

namespace tg {

HostCheck::HostCheck(const Gemm& gemm, CheckLevel level, uint64_t seed, size_t copy_limit)
    : gemm_(gemm) {
  const Problem& p = gemm_.problem;
  if (p.empty()) return;
  const bool overwrites_c = gemm.operands.beta.value != 0 && gemm.operands.c == gemm.operands.d;
  if (overwrites_c) save_c(copy_limit);
  if (level == CheckLevel::verify && Checksum::applies(p)) {
    checksums_.reserve(p.batch);
    for (int64_t batch = 0; batch < p.batch; ++batch)
      checksums_.emplace_back(gemm_, batch, seed + batch);
  }
  if (c_lost_) gemm_.operands.c = nullptr;
}

void HostCheck::save_c(size_t copy_limit) {
  auto& [p, operands] = gemm_;
  const int64_t size = size_of(p.c.type);
  if (!p.strided() || static_cast<size_t>(p.m * p.n * p.batch * size) > copy_limit) {
    c_lost_ = true;
    lost_c_ = take_census(gemm_, p.c, operands.c);
    return;
  }
  const int64_t length = p.c.column_major() ? p.m : p.n;
  const int64_t lines = p.c.column_major() ? p.n : p.m;
  c_copy_ = std::make_unique_for_overwrite<char[]>(p.m * p.n * p.batch * size);
  for (int64_t line = 0; line < lines * p.batch; ++line) {
    const int64_t first = line / lines * p.c.batch_stride + line % lines * p.c.leading_dimension();
    std::memcpy(c_copy_.get() + line * length * size, advanced(operands.c, p.c.type, first),
                length * size);
  }
  p.c = matrix(p.c.type, length, !p.c.column_major(), p.m * p.n);
  operands.c = c_copy_.get();
}

std::optional<Fault> HostCheck::scan() const {
  const auto& [p, operands] = gemm_;
  const Census d = take_census(gemm_, p.d, operands.d);
  if (taint_of(d) == 0) return std::nullopt;
  const bool has_c = operands.beta.value != 0 && !c_lost_;
  const NonFinite kind = class_to_report(d, has_c ? take_census(gemm_, p.c, operands.c) : lost_c_);
  if (kind == kNonFiniteClasses) return std::nullopt;

  const Position at = position_of(p, ~d.not_first[kind]);
  Evidence evidence{.at = at,
                    .got = load(p.d, operands.d, at),
                    .elements = static_cast<int64_t>(d.count[kind]),
                    .taints = reference::taints_at(gemm_, at),
                    .exact = reference::exact_run(gemm_, at).elements[0]};
  if (c_lost_) allow_for_lost_c(evidence, lost_c_);
  return explain(p, evidence);
}

bool HostCheck::inputs_unchanged() {
  for (Checksum& checksum : checksums_) {
    if (!checksum.inputs_unchanged()) return false;
  }
  return true;
}

Verdict HostCheck::finish() {
  if (gemm_.problem.empty()) return {Coverage::verified, std::nullopt};
  Verdict verdict{checksums_.empty() ? Coverage::scanned : Coverage::verified, std::nullopt};
  bool finite = !checksums_.empty();
  for (size_t batch = 0; batch < checksums_.size() && !verdict.fault; ++batch) {
    const Checksum::Screen screen = checksums_[batch].screen();
    finite = finite && screen.finite;
    if (screen.suspects.empty()) continue;
    const Confirmation confirmation =
        c_lost_ ? Confirmation{std::nullopt, false}
                : confirm(gemm_, static_cast<int64_t>(batch), screen.suspects);
    verdict.fault = confirmation.fault;
    if (!verdict.fault && !confirmation.complete) verdict.coverage = Coverage::partly_verified;
  }
  if (!verdict.fault && !finite) verdict.fault = scan();
  // Last, since confirmation read the inputs too.
  if (verdict.fault && verdict.fault->kind == Kind::wrong_result && !inputs_unchanged()) {
    return {Coverage::inputs_changed, std::nullopt};
  }
  return verdict;
}

}  // namespace tg
