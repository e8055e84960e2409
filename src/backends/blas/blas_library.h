// What can be learnt of a BLAS by asking it.
#pragma once

#include <string>
#include <string_view>

#include "backends/backend.h"
#include "platform/library.h"

namespace tg::blas {

// Builds decorate their names: the NumPy wheel has scipy_cblas_sgemm64_ for cblas_sgemm.
struct Spelling {
  std::string_view prefix;
  std::string_view suffix;

  std::string of(std::string_view name) const { return text("{}{}{}", prefix, name, suffix); }
};

// Whether its integers are 64 bits wide. A name does not tell: some builds have a 64-bit dgemm_.
bool has_wide_integers(const Library& library, const Spelling& spelling);

// Its name, version, kernel and thread count, or else its path.
Identity identify(const Library& library, const Spelling& spelling);

// How it says that it was built; empty if it does not say.
std::string configuration_of(const Library& library, const Spelling& spelling);

// Unlike their variables, this gets more threads than there are cores from OpenBLAS and MKL.
void set_threads(const Library& library, const Spelling& spelling, int threads);

}  // namespace tg::blas
