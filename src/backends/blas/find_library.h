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

// The library at `path`, which is loaded unless it is already.
Result<std::pair<Vendor, Found>> library_at(const std::string& path);

// The names under which a vendor's library is installed.
std::vector<std::string> usual_files(Vendor vendor);

// The first library of that vendor among `paths`, which has colons between them, or else under the
// vendor's usual names.
Result<Found> find_library(Vendor vendor, std::string_view paths);

}  // namespace tg::blas
