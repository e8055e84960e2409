// A product as the arguments of its own BLAS routine. The `blas` backend has only real GEMM, and a
// replay and its reproducer must enter the routine that failed.
#pragma once

#include "backends/blas/find_library.h"
#include "diagnose/trial/trial.h"

namespace tg::diagnose {

struct BlasCall {
  struct Argument {
    enum Kind : uint8_t { letter, integer, alpha, beta, a, b, d };

    Kind kind;
    int64_t value = 0;
  };

  // For one member of the batch, in Fortran's form. Fails for what BLAS lacks, such as a bias.
  static Result<BlasCall> of(const Problem& problem, Routine routine);

  std::string name;  // "sgemm"
  std::vector<Argument> arguments;
};

// "sgemm", or "gemm" for a type that BLAS lacks.
std::string routine_name(Routine routine, Type type);

// Leaves only the conjugations that the routine can be asked for. A specimen's values are the same
// either way.
void fit_conjugates(Problem& problem, Routine routine);

// C must be in D's place.
Prepared prepare_routine(const blas::Found& found, const Problem& problem, Routine routine);

}  // namespace tg::diagnose
