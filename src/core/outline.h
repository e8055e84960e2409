// The little of a problem that sampling and the history need. An intercepted call that is left out
// is never described any further.
#pragma once

#include "core/problem.h"

namespace tg {

struct Outline {
  int64_t m, n, k;
  int32_t batch;
  Type type;  // Of A.
  // As BLAS would be told, for which a row-major D turns all the matrices round.
  bool transposes_a, transposes_b;
  Memory memory;

  static Outline of(const Problem& p) {
    const bool order = p.d.column_major();
    return {p.m,
            p.n,
            p.k,
            static_cast<int32_t>(p.batch),
            p.a.type,
            p.a.column_major() != order,
            p.b.column_major() != order,
            p.memory};
  }

  std::string transposes() const { return {transposes_a ? 'T' : 'N', transposes_b ? 'T' : 'N'}; }

  uint64_t hash() const {
    const uint64_t kind =
        static_cast<uint64_t>(type) * 4 + (transposes_a ? 2 : 0) + (transposes_b ? 1 : 0);
    // The products do not wait for each other.
    const uint64_t sum = m * 0x9e3779b97f4a7c15U + n * 0xbf58476d1ce4e5b9U +
                         k * 0x94d049bb133111ebU +
                         (int64_t{batch} * 64 + kind) * 0xd1342543de82ef95U;
    const uint64_t mixed = (sum ^ sum >> 32) * 0xd6e8feb86659fd93U;
    return mixed ^ mixed >> 32;
  }
};

}  // namespace tg
