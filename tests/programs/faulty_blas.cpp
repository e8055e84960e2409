// A plain BLAS GEMM that goes wrong on request.
//
//   FAULT       how: see spoil()
//   FAULT_CALL  in which call, counted from 1; in all of them if unset
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace {

template <typename T>
struct View {
  T* data;
  int64_t ld;
  bool row_major;

  T& operator()(int64_t row, int64_t col) const {
    return data[row_major ? row * ld + col : col * ld + row];
  }
};

std::string_view fault_of_this_call() {
  static std::atomic<int64_t> calls = 0;
  const int64_t call = ++calls;
  const char* fault = std::getenv("FAULT");
  const char* when = std::getenv("FAULT_CALL");
  return fault != nullptr && (when == nullptr || std::atoll(when) == call) ? fault : "";
}

template <typename T>
void spoil(std::string_view fault, int64_t m, int64_t n, const View<T>& c) {
  if (fault == "element") c(m - 1, n - 1) += 1;
  if (fault == "nan") c(m / 2, n / 2) = NAN;
  for (int64_t i = 0; i < m && fault == "swapped_columns"; ++i) std::swap(c(i, 0), c(i, n - 1));
  // A tile that missed part of its sum, as after a race between threads.
  for (int64_t i = m / 2; i < m / 2 + 8 && i < m && fault == "block"; ++i) {
    for (int64_t j = 0; j < 8 && j < n; ++j) c(i, j) *= T{0.9};
  }
}

template <typename T>
void gemm(int64_t m, int64_t n, int64_t k, T alpha, View<const T> a, View<const T> b, T beta,
          View<T> c) {
  const std::string_view fault = fault_of_this_call();
  for (int64_t j = 0; j < (fault == "unwritten_edge" ? n - 1 : n); ++j) {
    for (int64_t i = 0; i < m; ++i) {
      T sum = 0;
      for (int64_t l = 0; l < k && alpha != 0; ++l) sum += a(i, l) * b(l, j);
      c(i, j) = alpha * sum + (beta != 0 || fault == "reads_c" ? beta * c(i, j) : 0);
    }
  }
  if (m > 0 && n > 0) spoil(fault, m, n, c);
}

}  // namespace

// Each CBLAS form calls the Fortran one through the dynamic linker, as netlib's does.
// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define DEFINE_GEMM(fortran, cblas, T, Int)                                                      \
  extern "C" void fortran(const char* op_a, const char* op_b, const Int* m, const Int* n,        \
                          const Int* k, const T* alpha, const T* a, const Int* lda, const T* b,  \
                          const Int* ldb, const T* beta, T* c, const Int* ldc) {                 \
    gemm<T>(*m, *n, *k, *alpha, {a, *lda, *op_a != 'N'}, {b, *ldb, *op_b != 'N'}, *beta,         \
            {c, *ldc, false});                                                                   \
  }                                                                                              \
  extern "C" void cblas(int order, int op_a, int op_b, Int m, Int n, Int k, T alpha, const T* a, \
                        Int lda, const T* b, Int ldb, T beta, T* c, Int ldc) {                   \
    const char* letter_a = op_a == 111 ? "N" : "T";                                              \
    const char* letter_b = op_b == 111 ? "N" : "T";                                              \
    order == 101                                                                                 \
        ? fortran(letter_b, letter_a, &n, &m, &k, &alpha, b, &ldb, a, &lda, &beta, c, &ldc)      \
        : fortran(letter_a, letter_b, &m, &n, &k, &alpha, a, &lda, b, &ldb, &beta, c, &ldc);     \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_GEMM(sgemm_, cblas_sgemm, float, int32_t)
DEFINE_GEMM(dgemm_, cblas_dgemm, double, int32_t)
// The names in NumPy's wheels.
DEFINE_GEMM(sgemm_64_, cblas_sgemm64_, float, int64_t)
DEFINE_GEMM(dgemm_64_, cblas_dgemm64_, double, int64_t)
DEFINE_GEMM(scipy_sgemm_64_, scipy_cblas_sgemm64_, float, int64_t)
DEFINE_GEMM(scipy_dgemm_64_, scipy_cblas_dgemm64_, double, int64_t)
