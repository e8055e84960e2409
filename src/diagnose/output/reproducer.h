// One failing call as a program: C for a BLAS, and PyTorch for cuBLAS.
#pragma once

#include "diagnose/trial/experiment.h"

namespace tg::diagnose {

// It is read if the fault needs the capture's data: A, B and C as they lie in memory.
inline constexpr const char* kOperandsFile = "operands.bin";

struct Reproducer {
  std::string file;
  std::string source;
  std::string commands;  // The last exits with 1, or dies, if the call fails.
};

Result<Reproducer> reproducer_for(const Subject& subject, const Step& step);

}  // namespace tg::diagnose
