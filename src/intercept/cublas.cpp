// cuBLAS's GEMMs. Every form has the same arguments in the same order, and leaves some out.
#include "intercept/cublas_common.h"

namespace tg {
namespace {

class CublasTranslator final : public Translator {
 public:
  CublasTranslator(const Symbol& symbol, const Library& library)
      : symbol_(symbol),
        version_(cublas::version_of(library)),
        get_stream_(library.find<GetStream>("cublasGetStream_v2")),
        get_pointer_mode_(library.find<GetMode>("cublasGetPointerMode_v2")),
        get_math_mode_(library.find<GetMode>("cublasGetMathMode")) {}

  Result<Call> translate(Arguments in) const override {
    Call call{.routine = symbol_.routine, .gemm = {}, .queue = {}};
    auto& [p, operands] = call.gemm;
    p.memory = Memory::device;
    auto* const handle = in.next<cublas::Handle>();
    const Result<bool> transpose_a = is_transposed(in.next<int32_t>());
    const Result<bool> transpose_b = is_transposed(in.next<int32_t>());
    TG_TRY(transpose_a);
    TG_TRY(transpose_b);
    p.m = in.next<int32_t>();
    p.n = in.next<int32_t>();
    p.k = in.next<int32_t>();
    const auto* alpha = in.next<const void*>();
    operands.a = in.next<const void*>();
    TG_TRY(read_layout(in, p.m, p.k, *transpose_a, p.a));
    operands.b = in.next<const void*>();
    TG_TRY(read_layout(in, p.k, p.n, *transpose_b, p.b));
    const auto* beta = in.next<const void*>();
    operands.c = operands.d = in.next<void*>();
    TG_TRY(read_layout(in, p.m, p.n, false, p.d));
    p.c = p.d;
    if (symbol_.strided_batch) p.batch = in.next<int32_t>();

    int32_t pointer_mode = 0;
    int32_t math_mode = 0;
    if (get_stream_ == nullptr || get_pointer_mode_ == nullptr || get_math_mode_ == nullptr) {
      return unsupported("the library has no way to ask a handle for its stream and modes");
    }
    if (handle == nullptr || get_stream_(handle, &call.queue.stream) != 0 ||
        get_pointer_mode_(handle, &pointer_mode) != 0 || get_math_mode_(handle, &math_mode) != 0) {
      return invalid("its handle is not valid");
    }
    TG_TRY(read_compute(in, math_mode, p));
    TG_TRY(read_scalars(call.gemm, alpha, beta, pointer_mode));
    TG_TRY(check_call(call.gemm));
    measure_alignment(call.gemm);
    return call;
  }

  Identity identity() const override { return {version_, ""}; }

 private:
  using GetStream = cublas::Error(cublas::Handle, cuda::Stream*);
  using GetMode = cublas::Error(cublas::Handle, int32_t*);

  Status read_layout(Arguments& in, int64_t rows, int64_t cols, bool transposed,
                     Operand& operand) const {
    const Type type =
        symbol_.family == Family::cublas ? symbol_.type : cublas::type_from(in.next<int32_t>());
    const auto ld = in.next<int32_t>();
    const int64_t stride = symbol_.strided_batch ? in.next<int64_t>() : 0;
    const Result<Operand> described = checked_matrix(type, rows, cols, ld, transposed, stride);
    TG_TRY(described);
    operand = *described;
    return {};
  }

  Status read_compute(Arguments& in, int32_t math_mode, Problem& p) const {
    p.compute = symbol_.type == Type::f64 ? Compute::f64 : Compute::f32;
    if (symbol_.family == Family::cublas_ex) {
      const auto compute_type = in.next<int32_t>();
      const std::optional<Compute> compute = cublas::compute_from(compute_type);
      if (!compute) return unsupported("its compute type is {}", compute_type);
      p.compute = *compute;
    }
    p.scalar_type = p.compute == Compute::f64 ? Type::f64 : Type::f32;
    if (p.compute == Compute::f16) p.scalar_type = Type::f16;

    // The deprecated tensor-op mode lets the library narrow f32 inputs to f16.
    const int32_t mode = math_mode & ~cublas::kNoNarrowReduction;
    if (p.compute == Compute::f32 && p.a.type == Type::f32) {
      if (mode == cublas::kTf32Math) p.compute = Compute::tf32;
      if (mode == cublas::kTensorOpMath) p.compute = Compute::f32_as_f16;
    }
    p.narrow_reduction = (math_mode & cublas::kNoNarrowReduction) == 0 && size_of(p.d.type) < 4;
    return {};
  }

  const Symbol& symbol_;
  std::string version_;
  GetStream* get_stream_;
  GetMode* get_pointer_mode_;
  GetMode* get_math_mode_;
};

}  // namespace

MadeTranslator cublas_translator(const Symbol& symbol, const Library& library) {
  return std::make_unique<CublasTranslator>(symbol, library);
}

}  // namespace tg
