// Stands in for cuBLAS and cuBLASLt where there is no GPU. It multiplies nothing, but in a
// program that has the stand-in CUDA driver each multiply launches one kernel, named `cublas`.
#include "stand_in_cublas.h"

#include <cstdio>
#include <cstring>

// The reference is weak, because most programs that use this library have no driver.
extern "C" [[gnu::weak]] int stand_in_launch(const char* kernel, void* stream);

namespace {

constexpr int kInvalidValue = 7;
constexpr int kExecutionFailed = 13;
constexpr int kNotSupported = 15;

int get(const Attributes* from, int id, void* value, size_t size, size_t* written) {
  const auto found = from->bytes.find(id);
  if (found == from->bytes.end() || (size != 0 && size != found->second.size())) {
    return kInvalidValue;
  }
  *written = found->second.size();
  if (size != 0) std::memcpy(value, found->second.data(), size);
  return 0;
}

int destroy(const Attributes* attributes) {
  delete attributes;
  return 0;
}

template <typename T>
int answer(T* to, T value) {
  *to = value;
  return 0;
}

double scalar(const void* pointer) { return *static_cast<const float*>(pointer); }

}  // namespace

extern "C" {

int cublasGemmEx(StandInHandle* handle, int op_a, int op_b, int m, int n, int k, const void* alpha,
                 const void* a, int a_type, int lda, const void* b, int b_type, int ldb,
                 const void* beta, void* c, int c_type, int ldc, int compute, int algorithm) {
  std::printf("cublasGemmEx %d %d %d %d %d %g %p %d %d %p %d %d %g %p %d %d %d %d\n", op_a, op_b, m,
              n, k, scalar(alpha), a, a_type, lda, b, b_type, ldb, scalar(beta), c, c_type, ldc,
              compute, algorithm);
  // The real cuBLAS does this too.
  return cublasLtMatmul(handle, nullptr, alpha, a, nullptr, b, nullptr, beta, c, nullptr, c,
                        nullptr, nullptr, nullptr, 0, handle != nullptr ? handle->stream : nullptr);
}

int cublasLtMatmul(StandInHandle* handle, Attributes* /*matmul*/, const void* alpha, const void* a,
                   Attributes* /*a_layout*/, const void* b, Attributes* /*b_layout*/,
                   const void* beta, const void* c, Attributes* /*c_layout*/, void* d,
                   Attributes* /*d_layout*/, const void* algorithm, void* workspace,
                   size_t workspace_bytes, void* stream) {
  std::printf("cublasLtMatmul %g %p %p %g %p %p %p %p %zu %p\n", scalar(alpha), a, b, scalar(beta),
              c, d, algorithm, workspace, workspace_bytes, stream);
  if (handle == nullptr) return kInvalidValue;
  return stand_in_launch == nullptr || stand_in_launch("cublas", stream) == 0 ? 0
                                                                              : kExecutionFailed;
}

int cublasStrsm_v2(StandInHandle* handle, int /*side*/, int /*uplo*/, int /*op*/, int /*diag*/,
                   int m, int /*n*/, const float* /*alpha*/, const void* /*a*/, int lda,
                   void* /*b*/, int /*ldb*/) {
  if (lda < m) return kInvalidValue;
  return stand_in_launch == nullptr || stand_in_launch("cublas", handle->stream) == 0
             ? 0
             : kExecutionFailed;
}

int cublasLtMatmulDescCreate(Attributes** matmul, int compute, int scale_type) {
  Attributes& made = *(*matmul = new Attributes);
  made.set(0, compute);
  made.set(1, scale_type);
  for (const int id : {2, 3, 4, 15, kFutureAttribute}) made.set(id, 0);
  made.set(41, 0x8000);  // Batch invariance is left to the environment.
  made.set(7, 1);        // No epilogue.
  made.set(26, -1);      // No bias type.
  return 0;
}

int cublasLtMatrixLayoutCreate(Attributes** layout, int type, uint64_t rows, uint64_t cols,
                               int64_t ld) {
  Attributes& made = *(*layout = new Attributes);
  made.set(0, type);
  made.set(1, 0);
  made.set(2, rows);
  made.set(3, cols);
  made.set(4, ld);
  made.set(5, 1);
  made.set(6, int64_t{0});
  return 0;
}

int cublasLtMatmulDescGetAttribute(Attributes* from, int id, void* to, size_t size,
                                   size_t* written) {
  return get(from, id, to, size, written);
}
int cublasLtMatrixLayoutGetAttribute(Attributes* from, int id, void* to, size_t size,
                                     size_t* written) {
  return get(from, id, to, size, written);
}
int cublasLtMatmulDescDestroy(Attributes* matmul) { return destroy(matmul); }
int cublasLtMatrixLayoutDestroy(Attributes* layout) { return destroy(layout); }

int cublasGetStream_v2(StandInHandle* handle, void** to) { return answer(to, handle->stream); }
int cublasGetPointerMode_v2(StandInHandle* handle, int* to) {
  return answer(to, handle->pointer_mode);
}
int cublasGetMathMode(StandInHandle* handle, int* to) { return answer(to, handle->math_mode); }
int cublasGetProperty(int part, int* to) { return answer(to, part == 0 ? 99 : 0); }

int cublasLtMatmulAlgoConfigGetAttribute(const Attributes* algorithm, int id, void* to, size_t size,
                                         size_t* written) {
  // cublas_client passes an address that is not real.
  constexpr uintptr_t kLowestAddress = 0x10000;
  if (reinterpret_cast<uintptr_t>(algorithm) < kLowestAddress) return kNotSupported;
  return get(algorithm, id, to, size, written);
}

// truegemm looks these up, for its own use of cuBLASLt.
int cublasLtCreate() { return kNotSupported; }
int cublasLtMatmulDescSetAttribute() { return kNotSupported; }
int cublasLtMatrixLayoutSetAttribute() { return kNotSupported; }
int cublasLtMatmulPreferenceCreate() { return kNotSupported; }
int cublasLtMatmulPreferenceDestroy() { return kNotSupported; }
int cublasLtMatmulPreferenceSetAttribute() { return kNotSupported; }
int cublasLtMatmulAlgoGetHeuristic() { return kNotSupported; }
}
