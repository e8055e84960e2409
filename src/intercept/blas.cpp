// sgemm and dgemm, in their Fortran and CBLAS forms.
#include "backends/blas/blas.h"
#include "intercept/translate.h"

namespace tg {
namespace {

constexpr int32_t kCblasRowMajor = 101;
constexpr int32_t kCblasColMajor = 102;
constexpr int32_t kCblasNoTrans = 111;
constexpr int32_t kCblasConjTrans = 113;

class BlasTranslator final : public Translator {
 public:
  BlasTranslator(const Symbol& symbol, const Library& library)
      : symbol_(symbol),
        library_(library),
        spelling_{symbol.prefix, symbol.suffix},
        fortran_(symbol.family == Family::fortran),
        wide_(blas::has_wide_integers(library, spelling_)) {}

  Result<Call> translate(Arguments in) const override {
    Call call{.routine = symbol_.routine, .gemm = {}, .queue = {}};
    auto& [p, operands] = call.gemm;
    const int32_t order = fortran_ ? kCblasColMajor : in.next<int32_t>();
    const std::optional<bool> transpose_a = transpose(in);
    const std::optional<bool> transpose_b = transpose(in);
    p.m = integer(in);
    p.n = integer(in);
    p.k = integer(in);
    operands.alpha.value = scalar(in, 0);
    operands.a = in.next<const void*>();
    const int64_t lda = integer(in);
    operands.b = in.next<const void*>();
    const int64_t ldb = integer(in);
    operands.beta.value = scalar(in, 1);
    operands.c = operands.d = in.next<void*>();
    const int64_t ldc = integer(in);

    if (order != kCblasRowMajor && order != kCblasColMajor) return invalid("its order is illegal");
    if (!transpose_a || !transpose_b) return invalid("a transpose is illegal");
    const bool row_major = order == kCblasRowMajor;
    const auto a = checked_matrix(symbol_.type, p.m, p.k, lda, row_major != *transpose_a);
    const auto b = checked_matrix(symbol_.type, p.k, p.n, ldb, row_major != *transpose_b);
    const auto c = checked_matrix(symbol_.type, p.m, p.n, ldc, row_major);
    TG_TRY(a);
    TG_TRY(b);
    TG_TRY(c);
    p.a = *a;
    p.b = *b;
    p.c = p.d = *c;
    p.compute = symbol_.type == Type::f64 ? Compute::f64 : Compute::f32;
    p.scalar_type = symbol_.type;
    TG_TRY(check_call(call.gemm));
    return call;
  }

  Identity identity() const override { return blas::identify(library_, spelling_); }

  Prepared stand_in(const Problem& problem, const Limits& limits) const override {
    return blas::prepare_in({library_, spelling_, wide_}, problem, limits);
  }

 private:
  int64_t integer(Arguments& in) const {
    if (fortran_) return wide_ ? *in.next<const int64_t*>() : *in.next<const int32_t*>();
    return wide_ ? in.next<int64_t>() : in.next<int32_t>();
  }

  double scalar(Arguments& in, int index) const {
    double bits = 0;
    std::memcpy(&bits, fortran_ ? in.next<const void*>() : in.real(index), size_of(symbol_.type));
    if (symbol_.type == Type::f64) return bits;
    float value = 0;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  std::optional<bool> transpose(Arguments& in) const {
    if (!fortran_) {
      const auto op = in.next<int32_t>();
      if (op < kCblasNoTrans || op > kCblasConjTrans) return std::nullopt;
      return op != kCblasNoTrans;
    }
    const char letter = *in.next<const char*>();
    if (std::string_view("NnTtCc").find(letter) == std::string_view::npos) return std::nullopt;
    return letter != 'N' && letter != 'n';
  }

  const Symbol& symbol_;
  Library library_;
  blas::Spelling spelling_;
  bool fortran_;
  bool wide_;
};

}  // namespace

MadeTranslator blas_translator(const Symbol& symbol, const Library& library) {
  return std::make_unique<BlasTranslator>(symbol, library);
}

}  // namespace tg
