#include "backends/hopper/panels.h"

#include <algorithm>

#include "backends/hopper/geometry.h"
#include "core/subproblem.h"

namespace tg::hopper {
namespace {

// The most columns of D that a cluster covers.
constexpr int64_t kPanelMultiple = 256;

size_t packed_bytes(const Operand& operand, int64_t rows, int64_t cols) {
  return packed(operand, rows, cols).batch_stride * size_of(operand.type);
}

// Divides `total` rows or columns into nearly equal panels whose copies take at most `room` bytes.
// Returns a panel's size, or 0 if none fits.
template <typename Bytes>
int64_t panel_side(int64_t total, size_t room, Bytes bytes_of) {
  if (bytes_of(total) <= room) return total;
  const auto longest = static_cast<int64_t>(room / bytes_of(kPanelMultiple)) * kPanelMultiple;
  if (longest == 0) return 0;
  return round_up(ceil_div(total, ceil_div(total, longest)), kPanelMultiple);
}

// A TMA box must start at a multiple of 16 bytes along a line, but a group may start anywhere.
bool groups_divide_lines(const Problem& p) {
  if (p.grouped == Axis::k) return a_is_k_major(p) || b_is_k_major(p);
  return (p.grouped == Axis::m && !a_is_k_major(p)) || (p.grouped == Axis::n && !b_is_k_major(p));
}

}  // namespace

std::optional<Panels> plan_panels(const Problem& p, size_t room, size_t b_room) {
  const bool copy_a = !lines_aligned(p.a, p.batch);
  const bool copy_b = !lines_aligned(p.b, p.batch);
  const auto a_bytes = [&](int64_t m) { return copy_a ? packed_bytes(p.a, m, p.k) : 0; };
  const auto b_bytes = [&](int64_t n) { return copy_b ? packed_bytes(p.b, p.k, n) : 0; };

  Panels panels{.m = p.m, .n = p.n, .batch = p.batch};
  if (groups_divide_lines(p)) return std::nullopt;
  if (!copy_a && !copy_b) return panels;
  if (!p.strided()) return std::nullopt;
  if (const size_t both = a_bytes(p.m) + b_bytes(p.n); both <= room) {
    panels.batch = std::min(p.batch, static_cast<int64_t>(room / both));
  } else {
    panels.batch = 1;
    panels.m = panel_side(p.m, room - std::min(b_bytes(p.n), b_room), a_bytes);
    if (panels.m == 0) return std::nullopt;
    panels.n = panel_side(p.n, room - a_bytes(panels.m), b_bytes);
    if (panels.n == 0) return std::nullopt;
  }
  panels.a_bytes = a_bytes(panels.m) * panels.batch;
  panels.b_bytes = b_bytes(panels.n) * panels.batch;
  return panels;
}

Gemm panel_of(const Gemm& gemm, const Position& first, const Panels& panels) {
  return subproblem(gemm, {first.batch, first.row, first.col, 0},
                    {panels.batch, panels.m, panels.n, gemm.problem.k});
}

Operand packed(const Operand& operand, int64_t rows, int64_t cols) {
  const bool row_major = !operand.column_major();
  // Lines are padded to whole cache lines, so that no 128-byte row of a TMA box straddles two.
  const int64_t ld = round_up<int64_t>(row_major ? cols : rows, 128 / size_of(operand.type));
  return matrix(operand.type, ld, row_major, ld * (row_major ? rows : cols));
}

}  // namespace tg::hopper
