// Finds other people's host libraries, and loads them apart from the program's own.
#pragma once

#include "backends/blas/blas_library.h"

namespace tg::blas {

enum class Vendor : uint8_t { openblas, blis, mkl, onednn, other };

struct Found {
  Library library;
  Spelling spelling;
  bool wide;  // Its integers.
};

// The first library of that vendor among `paths`, which has colons between them, or else under the
// vendor's usual names.
Result<Found> find_library(Vendor vendor, std::string_view paths);

}  // namespace tg::blas
