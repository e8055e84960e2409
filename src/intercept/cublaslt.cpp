// Translates calls of cublasLtMatmul.
//
// An attribute that we do not read might change the result, so it must hold its default, or else
// the call is only scanned. The defaults are read from a new descriptor of the library
// itself, so this also covers attributes that were added after this code was written.
#include <algorithm>
#include <span>
#include <vector>

#include "intercept/cublas_common.h"

namespace tg {
namespace {

using namespace cublas;  // NOLINT(google-build-using-namespace): this file is about nothing else.

using Getter = Error (*)(Descriptor, int, void*, size_t, size_t*);

// The places of some of cublasLtMatmul's arguments.
enum Word { kMatmul = 1, kLayoutOfA = 4, kLayoutOfD = 11, kAlgorithm = 12, kStream = 15, kWords };

bool has_narrow_output(const Problem& p) { return size_of(p.d.type) < 4 && !is_integer(p.d.type); }

constexpr int kUnderstoodMatmul[] = {
    kComputeType,    kScaleType,        kPointerMode,     kTransA,        kTransB,
    kEpilogue,       kBiasPointer,      kBiasBatchStride, kSmCountTarget, kScaleAPointer,
    kScaleBPointer,  kFastAccumulation, kBiasType,        kScaleAMode,    kScaleBMode,
    kScaleCPointer,  kScaleDPointer,    kAmaxPointer,     kAuxPointer,    kAuxLd,
    kAuxBatchStride, kAuxType,          kBatchInvariance};
constexpr int kUnderstoodLayout[] = {kLayoutType,        kLayoutOrder,    kLayoutRows,
                                     kLayoutCols,        kLayoutLd,       kLayoutBatch,
                                     kLayoutBatchStride, kLayoutBatchMode};

// An attribute that an older library lacks reads as 0.
template <typename T>
T get(Getter getter, Descriptor descriptor, int attribute) {
  T value{};
  size_t size = 0;
  getter(descriptor, attribute, &value, sizeof value, &size);
  return value;
}

// The attributes of a descriptor that we do not understand, with their default values.
class OtherAttributes {
 public:
  OtherAttributes(Getter getter, Descriptor fresh, std::span<const int> understood)
      : getter_(getter) {
    constexpr int kAttributesToTry = 96;
    for (int id = 0; id < kAttributesToTry; ++id) {
      Attribute attribute{id, 0, {}};
      size_t written = 0;
      if (std::find(understood.begin(), understood.end(), id) == understood.end() &&
          getter(fresh, id, nullptr, 0, &attribute.size) == 0 && attribute.size <= sizeof(Value) &&
          getter(fresh, id, attribute.default_value.data(), attribute.size, &written) == 0) {
        attributes_.push_back(attribute);
      }
    }
  }

  Status check_defaults(Descriptor descriptor, const char* what) const {
    for (const Attribute& attribute : attributes_) {
      Value value{};
      size_t written = 0;
      if (getter_(descriptor, attribute.id, value.data(), attribute.size, &written) != 0 ||
          value != attribute.default_value) {
        return unsupported("it sets {} attribute {}", what, attribute.id);
      }
    }
    return {};
  }

 private:
  using Value = std::array<uint64_t, 4>;
  struct Attribute {
    int id;
    size_t size;
    Value default_value;
  };

  Getter getter_;
  std::vector<Attribute> attributes_;
};

// A matrix after its transpose, if any.
struct Layout {
  Operand operand;
  int64_t rows;
  int64_t cols;
  int64_t batch;
  bool indirect;
};

// The arguments of one call, with its layouts read.
struct LtCall {
  Descriptor matmul;
  const void* alpha;
  const void* beta;
  const cublas::Algorithm* algorithm;
  Result<Layout> a, b, c, d;

  bool inputs_match() const {
    return a->rows == d->rows && b->cols == d->cols && a->cols == b->rows && a->batch == d->batch &&
           b->batch == d->batch;
  }
  bool c_matches() const {
    return c->rows == d->rows && c->cols == d->cols && c->batch == d->batch;
  }
};

constexpr int32_t kTypeUnset = -1;

BiasGradient bias_gradient_of(uint32_t epilogue) {
  if (epilogue == kBiasGradientA) return BiasGradient::of_a;
  if (epilogue == kBiasGradientB) return BiasGradient::of_b;
  return epilogue == kGeluAndBiasGradients ? BiasGradient::of_d : BiasGradient::none;
}

// Sets either `operand` or `block_lines`, unless there is no scale.
Status describe_scale(int32_t mode, const void* data, const Operand& vector, Operand& operand,
                      uint8_t& block_lines) {
  if (mode == kScalarScale || mode == kVectorScale) {
    if (data != nullptr) operand = mode == kVectorScale ? vector : per_tensor(Type::f32);
    return {};
  }
  if ((mode != kLineBlockScales && mode != kSquareBlockScales) || data == nullptr)
    return unsupported("its scale mode is {}", mode);
  block_lines = mode == kLineBlockScales ? 1 : kScaleBlock;
  return {};
}

// cuBLASLt's manual describes block scales and the gradient epilogues only for these forms.
Status require_known_combination(const Gemm& gemm) {
  const auto& [p, operands] = gemm;
  const bool has_bias_gradient = p.extras.bias_gradient != BiasGradient::none;
  if (!p.extras.has_further_inputs() && !has_bias_gradient) return {};
  if (!p.real() || !p.d.column_major() || p.d.indirect)
    return unsupported("it has block scales or a gradient epilogue, and an unusual type or layout");
  if (p.extras.block_scaled() && (p.batch > 1 || !is_fp8(p.a.type) || !is_fp8(p.b.type) ||
                                  p.a.col_stride != 1 || p.b.row_stride != 1))
    return unsupported("it has block scales, and a batch or an unusual type or layout");
  if (has_bias_gradient &&
      (p.batch > 1 || p.k == 0 || is_fp8(p.a.type) || !operands.alpha.may_be_nonzero()))
    return unsupported("it has a bias gradient, and a batch, FP8 inputs or no product");
  return {};
}

class LtTranslator final : public Translator {
 public:
  LtTranslator(const Lt& lt, std::string version, Descriptor fresh_matmul, Descriptor fresh_layout)
      : lt_(lt),
        version_(std::move(version)),
        other_matmul_(lt.get_matmul, fresh_matmul, kUnderstoodMatmul),
        other_layout_(lt.get_layout, fresh_layout, kUnderstoodLayout) {}

  Status translate(Arguments in, Call& call) const override {
    auto& [p, operands] = call.gemm();
    const Result<LtCall> given = read_arguments(in, call);
    TG_TRY(given);
    // NOLINTNEXTLINE(misc-misplaced-const): it is the handle that is constant.
    const auto& [matmul, alpha, beta, algorithm, a, b, c, d] = *given;
    for (const Result<Layout>* layout : {&d, &a, &b, &c}) TG_TRY(*layout);
    TG_TRY(other_matmul_.check_defaults(matmul, "matmul"));
    if (!given->inputs_match() || !given->c_matches())
      return unsupported("its matrices' sizes do not match");
    if (a->indirect != d->indirect || b->indirect != d->indirect || c->indirect != d->indirect)
      return unsupported("only some of its matrices are arrays of pointers");
    set_matrices(*a, *b, *c, *d, call);
    TG_TRY(read_compute(matmul, algorithm, p));
    TG_TRY(read_extras(matmul, call));
    TG_TRY(read_epilogue(matmul, call));
    TG_TRY(read_scales(matmul, call.gemm()));
    TG_TRY(read_scalars(call.gemm(), alpha, beta, attribute<int32_t>(matmul, kPointerMode)));
    if (d->indirect && (p.bias.present() || p.scale_a.present() || p.scale_b.present()))
      return unsupported("it has arrays of pointers and a bias or a scale");
    TG_TRY(require_known_combination(call.gemm()));
    if (p.extras.any() || is_batch_invariant(matmul)) call.routable = false;
    const auto compute_type = attribute<int32_t>(matmul, kComputeType);
    const bool pedantic = compute_type == kPedanticF32 || compute_type == kPedanticF64;
    // A pedantic caller wants f32's own arithmetic, however exact a split would be.
    if (pedantic && part_type(p.a.type) == Type::f32) call.routable = false;
    return finish_device_call(call.gemm(), variables_, variables_.emulates_f64 && !pedantic);
  }

  bool describe_for_scan(Arguments in, Call& call) const override {
    const Result<LtCall> given = read_arguments(in, call);
    if (!given.ok()) return false;
    // NOLINTNEXTLINE(misc-misplaced-const): it is the handle that is constant.
    const auto& [matmul, alpha, beta, algorithm, a, b, c, d] = *given;
    // With a fill mode, part of D is never written, and may hold anything.
    int32_t fill = kFull;
    size_t size = 0;
    lt_.get_matmul(matmul, kFillMode, &fill, sizeof fill, &size);
    if (!d.ok() || fill != kFull) return false;
    const auto is_like_d = [indirect = d->indirect](const Result<Layout>& layout) {
      return layout.ok() && layout->indirect == indirect;
    };
    KnownParts known{
        .a_and_b = is_like_d(a) && is_like_d(b) && given->inputs_match(),
        .c = is_like_d(c) && given->c_matches() && attribute<int32_t>(matmul, kTransC) == kOpN};
    set_matrices(known.a_and_b ? *a : *d, known.a_and_b ? *b : *d, known.c ? *c : *d, *d, call);
    Problem& p = call.gemm().problem;
    // Even a type that we do not know has its sizes in its layout.
    if (!known.a_and_b) p.k = terms_in(in, matmul);
    p.scalar_type = type_from(attribute<int32_t>(matmul, kScaleType));
    known.scalars =
        p.scalar_type != Type::none &&
        read_scalars(call.gemm(), alpha, beta, attribute<int32_t>(matmul, kPointerMode)).ok();
    return reduce_to_scan(call.gemm(), known);
  }

  bool summarise(Arguments in, CallSummary& call) const override {
    std::array<void*, kWords> words{};
    for (void*& word : words) word = in.next<void*>();
    if (words[kMatmul] == nullptr || words[kLayoutOfA] == nullptr || words[kLayoutOfD] == nullptr)
      return false;
    const bool transposes_a = attribute<int32_t>(words[kMatmul], kTransA) != kOpN;
    const auto size = [&](Word layout, int32_t which) {
      return get<int64_t>(lt_.get_layout, words[layout], which);
    };
    call = {{.sizes = {size(kLayoutOfD, kLayoutRows), size(kLayoutOfD, kLayoutCols),
                       size(kLayoutOfA, transposes_a ? kLayoutRows : kLayoutCols)},
             .batch = get<int32_t>(lt_.get_layout, words[kLayoutOfD], kLayoutBatch),
             .type = type_from(get<int32_t>(lt_.get_layout, words[kLayoutOfA], kLayoutType)),
             .kind = OperationKind::product,
             .options = ShapeKey::option_bits(transposes_a,
                                              attribute<int32_t>(words[kMatmul], kTransB) != kOpN),
             .memory = Memory::device},
            read_algorithm(static_cast<const cublas::Algorithm*>(words[kAlgorithm])),
            words[kStream]};
    return true;
  }

  Identity identity() const override { return {version_, ""}; }

 private:
  template <typename T>
  T attribute(Descriptor matmul, int id) const {
    return get<T>(lt_.get_matmul, matmul, id);
  }

  // It also sets the call's pointers, its stream and its workspace.
  Result<LtCall> read_arguments(Arguments in, Call& call) const {
    Operands& operands = call.gemm().operands;
    in.next<Handle>();
    auto* const matmul = in.next<Descriptor>();
    if (matmul == nullptr) return invalid("its descriptor is null");
    const auto* alpha = in.next<const void*>();
    operands.a = in.next<const void*>();
    Result<Layout> a = read_layout(in.next<Descriptor>(), attribute<int32_t>(matmul, kTransA));
    operands.b = in.next<const void*>();
    Result<Layout> b = read_layout(in.next<Descriptor>(), attribute<int32_t>(matmul, kTransB));
    const auto* beta = in.next<const void*>();
    operands.c = in.next<const void*>();
    Result<Layout> c = read_layout(in.next<Descriptor>(), kOpN);
    operands.d = in.next<void*>();
    Result<Layout> d = read_layout(in.next<Descriptor>(), kOpN);
    const auto* algorithm = in.next<const cublas::Algorithm*>();
    call.algorithm = read_algorithm(algorithm);
    call.launch.workspace = in.next<void*>();
    call.launch.workspace_bytes = in.next<size_t>();
    call.launch.stream = in.next<Stream>();
    call.sm_count_target = attribute<int32_t>(matmul, kSmCountTarget);
    if (call.launch.workspace == nullptr) call.launch.workspace_bytes = 0;
    return LtCall{matmul,       alpha,        beta,         algorithm,
                  std::move(a), std::move(b), std::move(c), std::move(d)};
  }

  static void set_matrices(const Layout& a, const Layout& b, const Layout& c, const Layout& d,
                           Call& call) {
    call.gemm().problem = {.m = d.rows,
                           .n = d.cols,
                           .k = a.cols,
                           .batch = d.batch,
                           .memory = Memory::device,
                           .a = a.operand,
                           .b = b.operand,
                           .c = c.operand,
                           .d = d.operand};
    if (d.indirect) make_indirect(call);
  }

  int64_t terms_in(const Arguments& in, Descriptor matmul) const {
    auto* const layout = in.at<Descriptor>(kLayoutOfA);
    const bool transposed = attribute<int32_t>(matmul, kTransA) != kOpN;
    return layout != nullptr
               ? get<int64_t>(lt_.get_layout, layout, transposed ? kLayoutRows : kLayoutCols)
               : 0;
  }

  // Only the library itself gives the same bits whatever else is in the batch.
  bool is_batch_invariant(Descriptor matmul) const {
    const auto flags = attribute<uint32_t>(matmul, kBatchInvariance);
    return flags == kInvarianceUnset ? variables_.batch_invariant : flags != 0;
  }

  // Without an algorithm the library chooses, and it may choose any reduction.
  bool may_reduce_in_output_type(const cublas::Algorithm* algorithm) const {
    uint32_t scheme = 0;
    size_t size = 0;
    return algorithm == nullptr ||
           lt_.get_algorithm(algorithm, kAlgorithmReduction, &scheme, sizeof scheme, &size) != 0 ||
           (scheme != kNoReduction && scheme != kReductionInComputeType);
  }

  Result<Layout> read_layout(Descriptor layout, int32_t operation) const {
    if (layout == nullptr) return unsupported("a matrix has no layout");
    TG_TRY(other_layout_.check_defaults(layout, "layout"));
    const Result<Type> type = known_type(get<int32_t>(lt_.get_layout, layout, kLayoutType));
    TG_TRY(type);
    if (operation < kOpN || operation > kOpC) return invalid("a transpose is illegal");
    const bool transposed = operation != kOpN;
    const auto order = get<int32_t>(lt_.get_layout, layout, kLayoutOrder);
    if (order != kColumnMajor && order != kRowMajor)
      return unsupported("a matrix has order {}", order);
    auto rows = get<int64_t>(lt_.get_layout, layout, kLayoutRows);
    auto cols = get<int64_t>(lt_.get_layout, layout, kLayoutCols);
    if (transposed) std::swap(rows, cols);
    const bool row_major = (order == kRowMajor) != transposed;
    const auto ld = get<int64_t>(lt_.get_layout, layout, kLayoutLd);
    Operand operand =
        matrix(*type, ld, row_major, get<int64_t>(lt_.get_layout, layout, kLayoutBatchStride));
    operand.conjugate = operation == kOpC && is_complex(*type);
    if (ld < std::max<int64_t>(row_major ? cols : rows, 1))
      return invalid("a leading dimension is too small");
    const auto mode = get<uint32_t>(lt_.get_layout, layout, kLayoutBatchMode);
    if (operand.batch_stride < 0 || mode > kPointerArray)
      return unsupported("a batch has a negative stride or an unknown mode");
    return Layout{operand, rows, cols, get<int32_t>(lt_.get_layout, layout, kLayoutBatch),
                  mode == kPointerArray};
  }

  Status read_compute(Descriptor matmul, const cublas::Algorithm* algorithm, Problem& p) const {
    const auto compute_type = attribute<int32_t>(matmul, kComputeType);
    const std::optional<Compute> compute = compute_from(compute_type);
    if (!compute) return unsupported("its compute type is {}", compute_type);
    const bool fast = is_fp8(p.a.type) && attribute<int8_t>(matmul, kFastAccumulation) != 0;
    p.compute = fast ? Compute::fp8_fast : *compute;
    p.scalar_type = type_from(attribute<int32_t>(matmul, kScaleType));
    if (p.scalar_type == Type::none) return unsupported("its scale type is not known");
    // A caller that forbids narrow reductions tells that only to the library's heuristic. So
    // another backend may use one only if the caller's own algorithm does.
    p.narrow_reduction = has_narrow_output(p) && may_reduce_in_output_type(algorithm);
    return {};
  }

  Status read_epilogue(Descriptor matmul, Call& call) const {
    auto& [p, operands] = call.gemm();
    const auto epilogue = attribute<uint32_t>(matmul, kEpilogue);
    if (epilogue == kGeluGradient || epilogue == kGeluAndBiasGradients)
      TG_TRY(read_gelu_input(matmul, call.gemm()));
    if (epilogue == kGeluGradient) return {};
    if (const BiasGradient gradient = bias_gradient_of(epilogue); gradient != BiasGradient::none) {
      const Result<Type> type = bias_type(matmul, p);
      TG_TRY(type);
      p.extras.bias_gradient = gradient;
      p.extras.bias_gradient_type = *type;
      operands.bias = attribute<const void*>(matmul, kBiasPointer);
      return operands.bias != nullptr ? Status() : invalid("its bias gradient is null");
    }
    const uint32_t activation = epilogue == kNoEpilogue ? 0 : epilogue & ~(kBias | kAux);
    if (activation != 0 && activation != kRelu && activation != kGelu) {
      return unsupported("its epilogue is {}", epilogue);
    }
    if (activation != 0) p.activation = activation == kRelu ? Activation::relu : Activation::gelu;
    p.extras.aux = (epilogue & kAux) != 0;
    if ((epilogue & kBias) == 0) return {};
    if (!p.d.column_major()) return unsupported("it has a bias and a row-major D");

    const Result<Type> type = bias_type(matmul, p);
    TG_TRY(type);
    p.bias = per_row(*type, attribute<int64_t>(matmul, kBiasBatchStride));
    operands.bias = attribute<const void*>(matmul, kBiasPointer);
    return {};
  }

  Result<Type> bias_type(Descriptor matmul, const Problem& p) const {
    const auto given_type = attribute<int32_t>(matmul, kBiasType);
    // If the bias type is unset, cuBLASLt's choice for FP8 inputs is not always D's type.
    if (given_type == kTypeUnset && is_fp8(p.a.type) && size_of(p.d.type) != 2) {
      return unsupported("its bias has no stated type");
    }
    // The bias of an 8-bit integer product has the type of alpha, unless it is stated.
    const Type unstated = p.d.type == Type::i8 ? p.scalar_type : p.d.type;
    const Type type = given_type == kTypeUnset ? unstated : type_from(given_type);
    if (type == Type::none) return unsupported("its bias type is {}", given_type);
    return type;
  }

  Status read_gelu_input(Descriptor matmul, Gemm& gemm) const {
    auto& [p, operands] = gemm;
    const auto type = attribute<int32_t>(matmul, kAuxType);
    if (is_fp8(p.a.type) || (type != kTypeUnset && type_from(type) != p.d.type))
      return unsupported("the input of its GELU gradient may not have D's type");
    p.extras.gelu_gradient = true;
    p.extras.aux_ld = attribute<int64_t>(matmul, kAuxLd);
    p.extras.aux_batch_stride = attribute<int64_t>(matmul, kAuxBatchStride);
    operands.aux = attribute<void*>(matmul, kAuxPointer);
    if (operands.aux == nullptr || p.extras.aux_ld < p.m)
      return invalid("the input of its GELU gradient is null or too small");
    return {};
  }

  // The extra outputs, such as amax, are not checked.
  Status read_extras(Descriptor matmul, Call& call) const {
    auto& [p, operands] = call.gemm();
    operands.scale_c = attribute<const float*>(matmul, kScaleCPointer);
    operands.scale_d = attribute<const float*>(matmul, kScaleDPointer);
    p.extras = {operands.scale_c != nullptr, operands.scale_d != nullptr,
                attribute<const float*>(matmul, kAmaxPointer) != nullptr};
    if ((p.extras.scale_c && !is_fp8(p.c.type)) || (p.extras.scale_d && !is_fp8(p.d.type)))
      return unsupported("it scales a C or a D that is not FP8");
    return {};
  }

  tg::Algorithm read_algorithm(const cublas::Algorithm* algorithm) const {
    if (algorithm == nullptr) return {};
    const auto part = [&](int id) {
      int32_t value = 0;
      size_t size = 0;
      lt_.get_algorithm(algorithm, id, &value, sizeof value, &size);
      return static_cast<int16_t>(value);
    };
    return {part(kAlgorithmId), part(kAlgorithmTile), part(kAlgorithmStages),
            part(kAlgorithmSplits)};
  }

  Status read_scales(Descriptor matmul, Gemm& gemm) const {
    auto& [p, operands] = gemm;
    operands.scale_a = attribute<const void*>(matmul, kScaleAPointer);
    operands.scale_b = attribute<const void*>(matmul, kScaleBPointer);
    TG_TRY(describe_scale(attribute<int32_t>(matmul, kScaleAMode), operands.scale_a,
                          per_row(Type::f32), p.scale_a, p.extras.block_lines_a));
    TG_TRY(describe_scale(attribute<int32_t>(matmul, kScaleBMode), operands.scale_b,
                          per_column(Type::f32), p.scale_b, p.extras.block_lines_b));
    if ((p.extras.block_lines_a == 0) != (p.extras.block_lines_b == 0))
      return unsupported("only one of its inputs has block scales");
    if (p.batch > 1 && (p.scale_a.row_stride != 0 || p.scale_b.col_stride != 0))
      return unsupported("it has vector scales and a batch");
    return {};
  }

  const CublasVariables variables_ = CublasVariables::read();
  Lt lt_;
  std::string version_;
  OtherAttributes other_matmul_;
  OtherAttributes other_layout_;
};

}  // namespace

MadeTranslator cublaslt_translator(const Symbol& /*symbol*/, const Library& library) {
  const Result<Lt> lt = Lt::in(library);
  TG_TRY(lt);
  const int32_t f32 = data_type_of(Type::f32);
  Descriptor matmul = nullptr;
  Descriptor layout = nullptr;
  MadeTranslator made = unsupported("cuBLASLt would not make a descriptor");
  if (lt->create_matmul(&matmul, compute_type_of(Compute::f32), f32) == 0 &&
      lt->create_layout(&layout, f32, 1, 1, 1) == 0) {
    made = MadeTranslator(std::make_unique<LtTranslator>(*lt, version_of(library), matmul, layout));
    lt->destroy_layout(layout);
  }
  if (matmul != nullptr) lt->destroy_matmul(matmul);
  return made;
}

}  // namespace tg
