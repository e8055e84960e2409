// What the translators of cuBLAS and cuBLASLt share.
#pragma once

#include "core/element.h"
#include "intercept/translate.h"
#include "platform/cublas_abi.h"

namespace tg {

inline Status read_scalars(Gemm& gemm, const void* alpha, const void* beta, int32_t pointer_mode) {
  if (pointer_mode != cublas::kHostPointers && pointer_mode != cublas::kDevicePointers) {
    return unsupported("its pointer mode is {}", pointer_mode);
  }
  if (alpha == nullptr || beta == nullptr) return invalid("alpha or beta is null");
  const auto scalar = [&](const void* pointer) {
    return pointer_mode == cublas::kDevicePointers
               ? Scalar{0, pointer}
               : Scalar{load(gemm.problem.scalar_type, pointer, 0)};
  };
  gemm.operands.alpha = scalar(alpha);
  gemm.operands.beta = scalar(beta);
  return {};
}

inline Result<bool> is_transposed(int32_t operation) {
  if (operation < cublas::kOpN || operation > cublas::kOpC)
    return invalid("a transpose is illegal");
  return operation != cublas::kOpN;
}

}  // namespace tg
