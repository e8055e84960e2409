// The few functions of cuBLAS and cuBLASLt that the stand-in library has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

// A descriptor or a layout, which holds the bytes of each of its attributes.
struct Attributes {
  std::map<int, std::vector<char>> bytes;

  template <typename T>
  void set(int id, T value) {
    const auto* first = reinterpret_cast<const char*>(&value);
    bytes[id].assign(first, first + sizeof value);
  }
};

struct StandInHandle {
  void* stream = nullptr;
  int pointer_mode = 0;
  int math_mode = 0;
};

// An attribute that no cuBLASLt has yet.
inline constexpr int kFutureAttribute = 77;

extern "C" {
// Each multiply prints its arguments, and fails with status 7 if its handle is null.
int cublasGemmEx(StandInHandle* handle, int op_a, int op_b, int m, int n, int k, const void* alpha,
                 const void* a, int a_type, int lda, const void* b, int b_type, int ldb,
                 const void* beta, void* c, int c_type, int ldc, int compute, int algorithm);
int cublasStrsm_v2(StandInHandle* handle, int side, int uplo, int op, int diag, int m, int n,
                   const float* alpha, const void* a, int lda, void* b, int ldb);
int cublasLtMatmul(StandInHandle* handle, Attributes* matmul, const void* alpha, const void* a,
                   Attributes* a_layout, const void* b, Attributes* b_layout, const void* beta,
                   const void* c, Attributes* c_layout, void* d, Attributes* d_layout,
                   const void* algorithm, void* workspace, size_t workspace_bytes, void* stream);
int cublasLtMatmulDescCreate(Attributes** matmul, int compute, int scale_type);
int cublasLtMatrixLayoutCreate(Attributes** layout, int type, uint64_t rows, uint64_t cols,
                               int64_t ld);
}
