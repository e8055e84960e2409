#include "select/calibration.h"

#include <algorithm>
#include <cmath>

#include "platform/process.h"
#include "platform/threads.h"

namespace tg {
namespace {

constexpr double kLeastFlops = 60e6;
// The corner has this share of the call's operations, within these limits. At the lower one, a
// tuned BLAS is near its peak on one thread.
constexpr double kShare = 1e-3;
constexpr double kLeastCornerFlops = 2e6;
constexpr double kMostCornerFlops = 1e9;
constexpr double kFlopsForAThread = 20e6;
constexpr int64_t kMostElements = 1 << 20;
// The library is timed on at most one column in this many.
constexpr int64_t kColumnsForEachTimed = 64;

// Returns the problem's first rows, columns and terms, with a D that has no padding.
Problem part_of(Problem p, int64_t m, int64_t n, int64_t k) {
  p.m = m;
  p.n = n;
  p.k = k;
  p.batch = 1;
  p.d.row_stride = p.d.column_major() ? 1 : n;
  p.d.col_stride = p.d.column_major() ? m : 1;
  p.c = p.d;
  return p;
}

// Cuts every side down to the same limit, which keeps a triangle square. The limit suits any
// library's vector width.
Problem corner_of(const Problem& p, double flops) {
  const auto cut = [&](int64_t side) {
    return part_of(p, std::min(p.m, side), std::min(p.n, side), std::min(p.k, side));
  };
  constexpr int64_t kStep = 48;
  int64_t side = kStep;
  for (; side < std::max({p.m, p.n, p.k}); side += kStep * (1 + side / 512)) {
    const Problem larger = cut(side + kStep);
    if (larger.flops() > flops || larger.m * larger.n > kMostElements) break;
  }
  return cut(side);
}

// Returns the time for each flop in the fastest of the runs, or 0 if the plan failed.
double ns_per_flop(const Plan& plan, const Problem& part, const Operands& given, int runs) {
  std::vector<char> d(part.m * part.n * size_of(part.d.type));
  const Operands operands{.a = given.a, .b = given.b, .c = d.data(), .d = d.data()};
  double least = INFINITY;
  for (int run = 0; run < runs; ++run) {
    const int64_t start = steady_ns();
    if (!plan.run(operands, {}).ok()) return 0;
    least = std::min(least, static_cast<double>(steady_ns() - start));
  }
  return least / part.flops();
}

double time_library(const SelectionRequest& request, const Problem& part, int runs) {
  const Prepared plan = (*request.library)(part, request.limits);
  return plan.ok() ? ns_per_flop(**plan, part, *request.operands, runs) : 0;
}

int64_t columns_to_time(const Problem& p) {
  return (p.d.column_major() ? p.n : p.m) / kColumnsForEachTimed;
}

Problem first_column(const Problem& p) {
  return p.d.column_major() ? part_of(p, p.m, 1, p.k) : part_of(p, 1, p.n, p.k);
}

Calibration compare_on(const Problem& corner, const SelectionRequest& request,
                       const Backend& backend) {
  Limits limits = request.limits;
  if (corner.flops() < kFlopsForAThread * thread_count(limits.threads)) limits.threads = 1;
  const Result<Choice> ours = choose(corner, limits, backend.name);
  if (!ours.ok()) return {};
  // The first run of each pays for its start-up, and for bringing the corner into the cache.
  const int runs = corner.flops() < kLeastCornerFlops / 2 ? 4 : 2;
  const double own = ns_per_flop(*ours->plan, corner, *request.operands, runs + 1);
  const double library = time_library(request, corner, runs);
  return own > 0 ? Calibration{library / own, library} : Calibration();
}

}  // namespace

bool Calibration::is_worthwhile(const Problem& problem) {
  return problem.flops() >= kLeastFlops * static_cast<double>(problem.batch);
}

Calibration Calibration::measure(const SelectionRequest& request, const Backend& backend) {
  const Problem& p = request.problem;
  const Calibration least = compare_on(corner_of(p, 0), request, backend);
  if (!least.library_is_slow()) return least;
  const double flops = std::clamp(kShare * p.flops(), kLeastCornerFlops, kMostCornerFlops);
  Calibration result = compare_on(corner_of(p, flops), request, backend);
  // A library that has become far slower on the larger corner was held up by something.
  result.speedup = std::min(result.speedup, 2 * least.speedup);
  result.library_ns_per_flop = std::min(result.library_ns_per_flop, least.library_ns_per_flop);
  return result;
}

int64_t Calibration::bytes_read_for_each_column(const Problem& problem) const {
  constexpr int64_t kLeastColumns = 4;
  constexpr int64_t kBytesOfCorner = 64 << 10;
  if (!library_is_far_slower() || problem.d.fill != Fill::full ||
      columns_to_time(problem) < kLeastColumns)
    return 0;
  const Problem column = first_column(problem);
  const int64_t bytes = column.m * column.n * column.k * size_of(problem.a.type);
  return bytes > kBytesOfCorner ? bytes : 0;
}

double Calibration::time_columns(const SelectionRequest& request) const {
  const Problem column = first_column(request.problem);
  return ns_per_flop_given(settled_time([&] { return time_library(request, column, 1); },
                                        library_ns_per_flop, columns_to_time(request.problem)));
}

double Calibration::ns_per_flop_given(double column_ns_per_flop) const {
  if (column_ns_per_flop == 0) return library_ns_per_flop;
  // No library is faster on one column than on the whole, but a blocked one is far slower. The
  // factor of 3 is for a blocked library that only seemed slow.
  return std::min(column_ns_per_flop, (library_is_unblocked() ? 3 : 1) * library_ns_per_flop);
}

double settled_time(const std::function<double()>& time_once, double floor, int64_t most_runs) {
  // The times fall unevenly, so a few runs without progress do not yet show that they have settled.
  constexpr int kPatience = 5;
  constexpr double kProgress = 0.97;
  constexpr double kNear = 1.15;
  double least = INFINITY;
  for (int run = 0, idle = 0; run < most_runs && idle < kPatience; ++run) {
    const double time = time_once();
    idle = time < kProgress * least ? 0 : idle + 1;
    least = std::min(least, time);
    if (run > 0 && least <= kNear * floor) break;
  }
  return least;
}

}  // namespace tg
