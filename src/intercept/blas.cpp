// BLAS's routines, in their Fortran and CBLAS forms.
#include "backends/blas/blas.h"
#include "intercept/routines.h"

namespace tg {
namespace {

constexpr int32_t kCblasRowMajor = 101;
constexpr int32_t kCblasColMajor = 102;
constexpr int32_t kCblasNoTrans = 111;
constexpr int32_t kCblasUpper = 121;

template <bool kFortran>
class BlasReader {
 public:
  BlasReader(Arguments in, const Symbol& symbol, bool wide)
      : in_(in), symbol_(symbol), wide_(wide) {}

  int32_t order() { return kFortran ? kCblasColMajor : in_.next<int32_t>(); }
  Op op() { return static_cast<Op>(option("NTC", kCblasNoTrans)); }
  Triangle triangle() { return static_cast<Triangle>(option("UL", kCblasUpper)); }

  int64_t integer() {
    if (kFortran) return wide_ ? *in_.next<const int64_t*>() : *in_.next<const int32_t*>();
    return wide_ ? in_.next<int64_t>() : in_.next<int32_t>();
  }

  Scalar scalar(int index) {
    const Type type = symbol_.scalar_type();
    return host_scalar(type,
                       kFortran || is_complex(type) ? in_.next<const void*>() : in_.real(index));
  }

  Stored matrix() { return {in_.next<void*>(), symbol_.type, integer()}; }

 private:
  // Its place among the choices, or their number if it is none of them.
  uint32_t option(std::string_view letters, int32_t first) {
    const auto count = static_cast<uint32_t>(letters.size());
    if (!kFortran) return std::min(static_cast<uint32_t>(in_.next<int32_t>()) - first, count);
    const char upper_case = static_cast<char>(*in_.next<const char*>() & ~0x20);
    uint32_t place = 0;
    while (place < count && letters[place] != upper_case) ++place;
    return place;
  }

  Arguments in_;
  const Symbol& symbol_;
  bool wide_;
};

template <bool kFortran>
class BlasTranslator final : public Translator {
 public:
  BlasTranslator(const Symbol& symbol, const Library& library)
      : symbol_(symbol),
        library_(library),
        spelling_{symbol.prefix, symbol.suffix},
        wide_(blas::has_wide_integers(library, spelling_)) {}

  Status translate(Arguments arguments, Call& call) const override {
    BlasReader<kFortran> in(arguments, symbol_, wide_);
    const int32_t order = in.order();
    if (order != kCblasRowMajor && order != kCblasColMajor) return invalid("its order is illegal");
    if (const char* flaw =
            RoutineReader(in, order == kCblasRowMajor, call.gemm).read(symbol_.routine))
      return invalid("{}", flaw);
    Problem& p = call.gemm.problem;
    p.compute = part_type(symbol_.type) == Type::f64 ? Compute::f64 : Compute::f32;
    p.scalar_type = symbol_.scalar_type();
    return check_call(call.gemm);
  }

  [[gnu::flatten]] bool glance(Arguments arguments, Glance& call) const override {
    BlasReader<kFortran> in(arguments, symbol_, wide_);
    const int32_t order = in.order();
    Gemm gemm;
    const char* flaw = RoutineReader(in, order == kCblasRowMajor, gemm).read(symbol_.routine);
    call.problem = Outline::of(gemm.problem);
    return flaw == nullptr && (order == kCblasRowMajor || order == kCblasColMajor);
  }

  Identity identity() const override { return blas::identify(library_, spelling_); }

  Prepared stand_in(const Problem& problem, const Limits& limits) const override {
    return blas::prepare_in({library_, spelling_, wide_}, problem, limits);
  }

 private:
  const Symbol& symbol_;
  Library library_;
  blas::Spelling spelling_;
  bool wide_;
};

}  // namespace

MadeTranslator blas_translator(const Symbol& symbol, const Library& library) {
  if (symbol.family == Family::fortran)
    return std::make_unique<BlasTranslator<true>>(symbol, library);
  return std::make_unique<BlasTranslator<false>>(symbol, library);
}

}  // namespace tg
