// Makes five calls to the stand-in cuBLAS, and prints their statuses. Its addresses are not real.
#include <cstdio>

#include "stand_in_cublas.h"

int main() {
  constexpr int kF32 = 0;
  constexpr int kUint16 = 22;
  constexpr int kBf16 = 14;
  constexpr int kComputeF32 = 68;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto at = [](uintptr_t address) { return reinterpret_cast<void*>(address); };
  const auto show = [](int status) { std::printf("status %d\n", status); };
  const float alpha = 1.5;
  const float beta = -2;
  StandInHandle handle;
  for (const int type : {kBf16, kUint16}) {
    show(cublasGemmEx(&handle, 1, 0, 30, 20, 10, &alpha, at(0x1000), type, 11, at(0x2000), type, 12,
                      &beta, at(0x3000), kF32, 33, kComputeF32, 99));
  }

  Attributes* matmul = nullptr;
  Attributes* square = nullptr;
  cublasLtMatmulDescCreate(&matmul, kComputeF32, kF32);
  cublasLtMatrixLayoutCreate(&square, kBf16, 64, 64, 64);
  const auto multiply = [&](StandInHandle* with) {
    show(cublasLtMatmul(with, matmul, &alpha, at(0x1000), square, at(0x2000), square, &beta,
                        at(0x3000), square, at(0x4000), square, at(0x5000), at(0x6000), 7,
                        at(0x8000)));
  };
  multiply(&handle);
  multiply(nullptr);
  matmul->set(kFutureAttribute, 1);
  multiply(&handle);
}
