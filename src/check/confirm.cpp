#include "check/confirm.h"

#include <cmath>

#include "backends/reference/reference.h"
#include "core/element.h"

namespace tg {
namespace {

// A row costs as much as a hundred rows of a tuned GEMM. When the most suspect ones prove right,
// the rest almost surely are; when they prove wrong, more only sharpen the description.
constexpr int kMostCleanRows = 4;
constexpr int kMostWrongRows = 16;
// But a small product is confirmed whole.
constexpr int64_t kFreeMultiplies = 1 << 18;

class RowConfirmer {
 public:
  explicit RowConfirmer(const Gemm& gemm) : gemm_(gemm), model_(gemm.problem) {}

  // Returns whether the row is wrong.
  bool examine(int64_t batch, int64_t row) {
    const Problem& p = gemm_.problem;
    const int64_t wrong_before = fault_.elements;
    for (int64_t col = 0; col < p.n; col += reference::kRun) {
      const reference::Run run = reference::exact_run(gemm_, {batch, row, col});
      for (int j = 0; j < run.length; ++j) judge({batch, row, col + j}, run.elements[j]);
    }
    return fault_.elements > wrong_before;
  }

  const Fault& fault() const { return fault_; }

 private:
  void judge(const Position& at, const ExactElement& exact) {
    // What a non-finite input makes of an element is the scan's business.
    if (!std::isfinite(exact.inputs + exact.scale + exact.addends)) return;
    const double got = load(gemm_.problem.d, gemm_.operands.d, at);
    if (model_.accepts(exact, got)) return;
    ++fault_.elements;
    const double bound = model_.bound(exact);
    const double excess = std::isfinite(got) ? std::abs(got - exact.value) / bound : INFINITY;
    if (excess <= worst_) return;
    worst_ = excess;
    fault_.at = at;
    fault_.got = got;
    fault_.expected = exact.value;
    fault_.bound = bound;
  }

  const Gemm& gemm_;
  ErrorModel model_;
  Fault fault_;
  double worst_ = 0;
};

}  // namespace

Confirmation confirm(const Gemm& gemm, int64_t batch, std::span<const int64_t> suspects) {
  RowConfirmer confirmer(gemm);
  const int64_t free_rows = kFreeMultiplies / (gemm.problem.n * (gemm.problem.k + 1));
  int64_t clean = 0;
  int64_t wrong = 0;
  Confirmation result;
  for (const int64_t row : suspects) {
    result.complete =
        clean + wrong < free_rows || (clean < kMostCleanRows && wrong < kMostWrongRows);
    if (!result.complete) break;
    ++(confirmer.examine(batch, row) ? wrong : clean);
  }
  if (wrong == 0) return result;
  result.fault = confirmer.fault();
  result.fault->suspect_rows = static_cast<int64_t>(suspects.size());
  result.fault->confirmed_rows = wrong;
  return result;
}

}  // namespace tg
