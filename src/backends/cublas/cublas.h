// cuBLAS's own choice of kernel, through cublasGemmStridedBatchedEx and cublasGemmBatchedEx.
#pragma once

#include "backends/backend.h"

namespace tg::cublas {

Prepared prepare_classic(const Problem& problem, const Limits& limits);

}  // namespace tg::cublas
