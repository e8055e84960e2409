// TMA needs lines that start on 16 bytes. Other operands are copied to the workspace first, as much
// of the problem at a time as fits.
#pragma once

#include <optional>

#include "core/problem.h"

namespace tg::hopper {

struct Panels {
  int64_t m = 0;
  int64_t n = 0;
  int64_t batch = 0;
  size_t a_bytes = 0;  // 0 if it is read in place.
  size_t b_bytes = 0;

  size_t bytes() const { return a_bytes + b_bytes; }
  bool operator==(const Panels&) const = default;
};

// None if TMA cannot read the operands even with `room` bytes to copy them to. If they do not fit
// whole, `b_room` of those bytes are kept from A.
std::optional<Panels> plan_panels(const Problem& problem, size_t room, size_t b_room);

// The part of `gemm` that starts at `first` and is no larger than `panels`.
Gemm panel_of(const Gemm& gemm, const Position& first, const Panels& panels);

// An operand of `rows` x `cols` as it lies in the workspace.
Operand packed(const Operand& operand, int64_t rows, int64_t cols);

}  // namespace tg::hopper
