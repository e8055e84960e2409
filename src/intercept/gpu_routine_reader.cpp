#include "intercept/gpu_routine_reader.h"

#include "core/formula.h"
#include "intercept/cublas_common.h"
#include "intercept/routine_reader.h"

namespace tg {
namespace {

// A real routine takes the adjoint for the transpose. syrkx and herkx multiply by B's.
void normalise_ops(const Symbol& symbol, RoutineCall& call) {
  if (call.op == 'C' && !is_complex(call.type)) call.op = 'T';
  if (call.routine < Routine::syr2k || call.routine > Routine::gemmt) return;
  const char adjoint = symbol.is_herkx() || call.routine == Routine::her2k ? 'C' : 'T';
  if (call.op != 'N' && call.op != adjoint) call.op = '?';
  if (call.routine == Routine::gemmt) call.op_b = call.op == 'N' ? adjoint : 'N';
}

Status check_pointers(const RoutineCall& call) {
  const auto is_null = [](const CallArray& array) { return array.view.data == nullptr; };
  const bool lacks_one =
      std::ranges::any_of(call.inputs(), is_null) || std::ranges::any_of(call.outputs(), is_null);
  return lacks_one && !call.empty() ? invalid("an operand is null") : Status();
}

class GpuRoutineTranslator final : public Translator {
 public:
  GpuRoutineTranslator(const Symbol& symbol, const Library& library)
      : symbol_(symbol),
        is_solver_(symbol.family == Family::cusolver),
        version_(is_solver_ ? cublas::cusolver_version_of(library) : cublas::version_of(library)),
        get_stream_(
            library.find<GetStream>(is_solver_ ? "cusolverDnGetStream" : "cublasGetStream_v2")),
        get_pointer_mode_(library.find<GetMode>("cublasGetPointerMode_v2")),
        get_math_mode_(
            library.find<GetMode>(is_solver_ ? "cusolverDnGetMathMode" : "cublasGetMathMode")) {}

  bool ignores(Arguments in) const override {
    return is_dot(symbol_.routine) && read_gpu_call(in, symbol_).call.n < kShortestCheckedDot;
  }

  Status translate(Arguments in, Call& call) const override {
    const Result<int32_t> math_mode = describe(in, call);
    TG_TRY(math_mode);
    return is_solver_ ? apply_solver_mode(*math_mode, call.operation.as<RoutineCall>())
                      : apply_math_mode(*math_mode, call.operation.as<RoutineCall>());
  }

  bool describe_for_scan(Arguments in, Call& call) const override {
    return describe(in, call).ok();
  }

  bool summarise(Arguments in, CallSummary& call) const override {
    const ReadGpuCall read = read_gpu_call(in, symbol_);
    call.key = key_of(read.call);
    return are_arguments_legal(read.call) && ask(get_stream_, read.handle, call.stream);
  }

  Identity identity() const override { return {version_, ""}; }

 private:
  using GetStream = cublas::Error(cublas::Handle, Stream*);
  using GetMode = cublas::Error(cublas::Handle, int32_t*);

  template <typename Getter, typename Value>
  static bool ask(Getter* getter, void* handle, Value& value) {
    return getter != nullptr && handle != nullptr && getter(handle, &value) == 0;
  }

  // Describes all but the arithmetic, and returns the handle's math mode.
  Result<int32_t> describe(Arguments in, Call& call) const {
    auto [handle, routine, mixes_types] = read_gpu_call(in, symbol_);
    if (mixes_types || !info(routine.routine).exists_in(routine.type))
      return unsupported("its types are not all one of s, d, c and z");
    // cuBLAS may accept one that the reference does not, so that is no finding.
    if (routine.op == '?') return invalid("its transpose is not one that the routine has");
    TG_TRY(check_arguments({routine}, call));
    if (routine.batch < 0) return invalid("its batch count is negative");
    if (is_dot(routine.routine) && (routine.a.stride == 0 || routine.b.stride == 0))
      return invalid("an increment is 0");
    int32_t pointer_mode = cublas::kHostPointers;
    int32_t math_mode = 0;
    if (!ask(get_stream_, handle, call.launch.stream) ||
        (!is_solver_ && !ask(get_pointer_mode_, handle, pointer_mode)))
      return invalid("its handle is not valid");
    // Older releases of cuSOLVER have no math mode.
    ask(get_math_mode_, handle, math_mode);
    TG_TRY(read_scalars(pointer_mode == cublas::kHostPointers, routine));
    TG_TRY(check_pointers(routine));
    call.operation = routine;
    return math_mode;
  }

  Status read_scalars(bool on_host, RoutineCall& call) const {
    const auto read = [&](char letter, Type type, const void*& address, Number& value) {
      if (symbol_.gpu_signature().find(letter) == std::string_view::npos) return true;
      if (address == nullptr) return false;
      value =
          on_host ? number_of(host_scalar(type, std::exchange(address, nullptr)), type) : Number{1};
      return true;
    };
    const bool has_real_beta = call.routine == Routine::her2k || call.is_herkx();
    call.result_on_host = on_host && is_dot(call.routine);
    return read('a', call.type, call.device_alpha, call.alpha) &&
                   read('b', has_real_beta ? part_type(call.type) : call.type, call.device_beta,
                        call.beta)
               ? Status()
               : invalid("alpha or beta is null");
  }

  // cuSOLVER's two modes are both as precise as f32. It takes the rest from cuBLAS's variables.
  Status apply_solver_mode(int32_t mode, RoutineCall& call) const {
    constexpr int32_t kLastKnownMode = 2;
    return mode <= kLastKnownMode ? apply_math_mode(cublas::kDefaultMath, call)
                                  : unsupported("its math mode is {}", mode);
  }

  Status apply_math_mode(int32_t mode, RoutineCall& call) const {
    const int32_t choice = mode & cublas::kMathChoiceBits;
    if ((mode & ~cublas::kKnownMathBits) != 0) return unsupported("its math mode is {}", mode);
    if (part_type(call.type) == Type::f64) {
      const bool emulates = (mode & cublas::kEmulatedF64) != 0 ||
                            (variables_.emulates_f64 && choice != cublas::kPedanticMath);
      return emulates ? unsupported("cuBLAS may emulate its f64 arithmetic in fixed point")
                      : Status();
    }
    call.allows_tf32 = choice == cublas::kTf32Math || variables_.forces_tf32;
    return choice == cublas::kTensorOpMath ? unsupported("cuBLAS may narrow its inputs to f16")
                                           : Status();
  }

  const CublasVariables variables_ = CublasVariables::read();
  const Symbol& symbol_;
  bool is_solver_;
  std::string version_;
  GetStream* get_stream_;
  GetMode* get_pointer_mode_;
  GetMode* get_math_mode_;
};

}  // namespace

ReadGpuCall read_gpu_call(Arguments in, const Symbol& symbol) {
  const bool is_generic = symbol.types.sum == Type::none;
  ReadGpuCall read{in.next<void*>(),
                   {.routine = symbol.routine,
                    .type = symbol.types.sum,
                    // As in CBLAS, an option is a constant.
                    .cblas = !is_lapack(symbol.routine),
                    .uses_int64 = is_generic || *symbol.suffix != '\0',
                    .memory = Memory::device,
                    .batched = symbol.batching != Batching::single}};
  RoutineCall& call = read.call;
  const auto integer = [&] { return call.uses_int64 ? in.next<int64_t>() : in.next<int32_t>(); };
  for (const char letter : symbol.gpu_signature()) {
    if (const auto [place, letters] = option_for(letter); place != nullptr) {
      const auto index = in.next<uint32_t>();
      call.*place = index < letters.size() ? letters[index] : '?';
    } else if (integer_for(letter) != nullptr) {
      call.*integer_for(letter) = integer();
    } else if (array_for(letter) != nullptr) {
      (call.*array_for(letter)).data = in.next<void*>();
      if (is_array_letter(letter)) (call.*array_for(letter)).stride = integer();
    } else if (letter == 'T') {
      const Type type = cublas::type_from(in.next<int32_t>());
      read.mixes_types =
          read.mixes_types || type == Type::none || (call.type != Type::none && type != call.type);
      call.type = type;
    } else {
      const auto* const word = in.next<const void*>();
      if (letter == 'a') call.device_alpha = word;
      if (letter == 'b') call.device_beta = word;
    }
  }
  if (!info(call.routine).has(&RoutineCall::m) || (call.routine == Routine::getrf && call.batched))
    call.m = call.n;
  normalise_ops(symbol, call);
  return read;
}

const Symbol* gpu_routine_named(std::string_view label) {
  const auto found = std::ranges::find_if(
      kSymbols, [&](const Symbol& each) { return each.is_gpu_routine() && each.label == label; });
  return found != kSymbols.end() ? &*found : nullptr;
}

MadeTranslator gpu_routine_translator(const Symbol& symbol, const Library& library) {
  return std::make_unique<GpuRoutineTranslator>(symbol, library);
}

}  // namespace tg
