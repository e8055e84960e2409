#include "check/host/check.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/reference/reference.h"
#include "check/explain.h"
#include "check/host/recompute.h"
#include "check/host/scan.h"
#include "core/taints.h"

namespace tg {
namespace {

// From a member's own indices to those of the whole D.
void place_in_batch(const Gemm& gemm, int64_t batch, Fault& fault) {
  const int64_t row = gemm.range(Axis::m, batch).begin;
  const int64_t col = gemm.range(Axis::n, batch).begin;
  fault.at = {batch, row + fault.at.row, col + fault.at.col};
  fault.rows = {row + fault.rows.begin, row + fault.rows.end};
  fault.cols = {col + fault.cols.begin, col + fault.cols.end};
}

bool is_wrong(const Verdict& verdict) {
  return verdict.fault && verdict.fault->kind == Kind::wrong_result;
}

}  // namespace

HostCheck::HostCheck(const Gemm& gemm, const Plan& plan, const CheckOptions& options)
    : gemm_(gemm), plan_(plan), options_(options) {
  const Problem& p = gemm.problem;
  if (p.empty()) return;
  // Even where D has none, they tell whether the inputs changed.
  if (options.level == CheckLevel::verify) {
    checksums_.reserve(p.batch);
    for (int64_t batch = 0; batch < p.batch; ++batch) {
      Gemm member = member_of(gemm, batch);
      if (member.problem.empty()) member.problem.m = member.problem.n = member.problem.k = 0;
      checksums_.emplace_back(member, options.seed + batch, options.threads);
    }
  }
  if (overwrites_c(gemm)) save_c();
  fused_ = options.may_fuse && !checksums_.empty() && plan.fuses_checks() && reads_product(gemm) &&
           p.grouped != Axis::k && !(has_checksums(p) && reads_stored_d(plan, options.seed));
}

void HostCheck::read(int64_t batch, const Range& rows, const Range& cols, const Operand& layout,
                     const void* sums) {
  const Position first{0, rows.begin - gemm_.range(Axis::m, batch).begin,
                       cols.begin - gemm_.range(Axis::n, batch).begin};
  checksums_[batch].add_block({layout, sums, rows.size(), cols.size()}, first, adding_);
}

void HostCheck::save_c() {
  Problem& p = gemm_.problem;
  Operands& operands = gemm_.operands;
  if (packed_c_bytes(p) > options_.copy_limit && !options_.must_copy) {
    lost_c_ = take_census(gemm_, p.c, operands.c).census;
    operands.c = nullptr;
    return;
  }
  const Operand packed = packed_c(p);
  c_copy_ = std::make_unique_for_overwrite<char[]>(packed_c_bytes(p));
  for_each_line(gemm_, p.c, [&](const Position& first, int64_t count) {
    std::memcpy(address_of(packed, static_cast<void*>(c_copy_.get()), first),
                address_of(p.c, operands.c, first), count * size_of(p.c.type));
  });
  p.c = packed;
  operands.c = c_copy_.get();
}

std::optional<Fault> HostCheck::scan(Magnitudes& largest) const {
  const auto& [p, operands] = gemm_;
  const auto [d, largest_finite] = take_census(gemm_, p.d, operands.d);
  largest.d = largest_finite;
  if (taint_of(d) == 0) return std::nullopt;
  const NonFinite kind =
      class_to_report(d, reads_c(gemm_) ? take_census(gemm_, p.c, operands.c).census : lost_c_);
  if (kind == kNonFiniteClasses) return std::nullopt;

  largest.d = kind == kNan ? NAN : INFINITY;
  const Position at = position_of(p, ~d.not_first[kind]);
  const ErrorModel model(p);
  Evidence evidence{.fault = {.kind = kind == kNan ? Kind::nan : Kind::inf,
                              .elements = static_cast<int64_t>(d.count[kind])},
                    .taints = taints_at(gemm_, at),
                    .classes_in_d = taint_of(d),
                    .exact = reference::exact_element(gemm_, at)};
  evidence.describe(at, number_at(p.d, operands.d, at), model);
  if (lost_c(gemm_)) evidence.allow_for_lost_c(lost_c_);
  return explain(model, evidence);
}

Confirmation HostCheck::verify_otherwise(const Gemm& member, const Range& rows,
                                         int64_t batch) const {
  if (lost_c(member)) return {std::nullopt, false};
  const std::optional<std::vector<int64_t>> suspects = compare_rows(member, rows, plan_);
  return suspects ? confirm_rows(member, *suspects) : confirm_sample(member, options_.seed + batch);
}

void HostCheck::verify(Verdict& verdict, bool& finite) {
  for (int64_t batch = 0; batch < gemm_.problem.batch && !is_wrong(verdict); ++batch) {
    const Gemm member = member_of(gemm_, batch);
    if (member.problem.empty()) continue;
    const auto take = [&](Confirmation confirmation) {
      if (!confirmation.fault && !confirmation.complete)
        verdict.coverage = Coverage::partly_verified;
      if (!confirmation.fault) return;
      place_in_batch(gemm_, batch, *confirmation.fault);
      if (!verdict.fault || confirmation.fault->kind == Kind::wrong_result)
        verdict.fault = confirmation.fault;
    };
    const bool fused = fused_ && checksums_[batch].blocks_are_in_range(member);
    Checksum::Screen screen = checksums_[batch].screen(member, fused);
    if (!fused && !has_checksums(member.problem)) {
      screen.suspects.clear();
      screen.masked = {0, member.problem.m};
    }
    finite = finite && screen.finite;
    Magnitudes& largest = verdict.largest;
    largest = {std::max(largest.a, screen.largest.a), std::max(largest.b, screen.largest.b),
               std::max(largest.d, screen.largest.d)};
    if (!screen.suspects.empty()) {
      verdict.needed_c = lost_c(member);
      take(verdict.needed_c ? Confirmation{std::nullopt, false}
                            : confirm_rows(member, screen.suspects));
    }
    if (screen.masked.size() > 0 && !is_wrong(verdict))
      take(verify_otherwise(member, screen.masked, batch));
  }
}

bool HostCheck::inputs_unchanged() {
  for (size_t batch = 0; batch < checksums_.size(); ++batch) {
    const Gemm member = member_of(gemm_, static_cast<int64_t>(batch));
    if (!member.problem.empty() && !checksums_[batch].inputs_unchanged(member)) return false;
  }
  return true;
}

Verdict HostCheck::finish() {
  if (gemm_.problem.empty()) return {Coverage::verified};
  Verdict verdict{checksums_.empty() ? Coverage::scanned : Coverage::verified};
  bool finite = !checksums_.empty();
  if (!checksums_.empty()) verify(verdict, finite);
  if (!is_wrong(verdict) && !finite) {
    if (std::optional<Fault> fault = scan(verdict.largest)) verdict.fault = fault;
  }
  // Last, since confirmation read the inputs too.
  if (verdict.fault && !is_non_finite(verdict.fault->kind) && !inputs_unchanged())
    return {blame_change(gemm_)};
  return verdict;
}

bool HostCheck::repair() const {
  if (lost_c(gemm_)) return false;
  for (const Prepared& plan :
       {independent_plan(plan_, gemm_.problem), reference::prepare(gemm_.problem, {})}) {
    if (!plan.ok()) continue;
    HostCheck again(gemm_, **plan, {.seed = options_.seed + 1, .threads = options_.threads});
    if (!(*plan)->run(gemm_.operands, {}).ok()) continue;
    const Verdict verdict = again.finish();
    if (!is_wrong(verdict)) return info(verdict.coverage).checked;
  }
  return false;
}

}  // namespace tg
