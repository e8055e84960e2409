#include "bench/case.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "bench/type_names.h"
#include "core/csv.h"
#include "platform/cuda/cublas_abi.h"

namespace tg::bench {
namespace {

struct Epilogue {
  std::string_view name;
  bool bias;
  Activation activation;
};

constexpr Epilogue kEpilogues[] = {
    {"none", false, Activation::none},     {"bias", true, Activation::none},
    {"relu", false, Activation::relu},     {"gelu", false, Activation::gelu},
    {"bias_relu", true, Activation::relu}, {"bias_gelu", true, Activation::gelu},
};

Status set_size(int64_t& size, std::string_view field, std::string_view value) {
  const std::optional<int64_t> number = whole_number(value);
  if (!number || *number < 1 || *number > INT32_MAX) {
    return invalid("{} is '{}', not a whole number from 1 to {} in plain digits", field, value,
                   INT32_MAX);
  }
  size = *number;
  return {};
}

// Returns nothing unless the word is one of the usual ways to say yes or no.
std::optional<bool> truth_of(std::string_view word) {
  if (word == "1" || word == "true" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "no") return false;
  return std::nullopt;
}

Status set_transpose(bool& transposed, bool& conjugate, std::string_view field,
                     const std::string& word) {
  if (word != "n" && word != "t" && word != "c" && !truth_of(word).has_value())
    return invalid("{} is '{}', not N, T or C", field, word);
  transposed = truth_of(word).value_or(word != "n");
  conjugate = word == "c";
  return {};
}

Status set_type(Type& type, std::string_view field, std::string_view value) {
  const Result<Type> named = type_named(field, value);
  if (named.ok()) type = *named;
  return named.status();
}

Status set_compute(std::optional<Compute>& compute, const std::string& word) {
  constexpr std::pair<std::string_view, Compute> kOtherNames[] = {
      {"x", Compute::tf32},
      {"f32_fast_bf16_r", Compute::f32_as_bf16},
      {"f32_fast_f16_r", Compute::f32_as_f16}};
  // hipBLASLt's profile log writes a compute type with the prefix "c_", as in c_f32_r.
  const std::string name = word.substr(word.starts_with("c_") ? 2 : 0);
  const Result<Type> type = type_named("", name);
  const std::string_view part = type.ok() && name != "tf32" ? info(part_type(*type)).name : name;
  for (size_t i = 0; i < kComputeNames.size(); ++i) {
    if (part != kComputeNames[i] && part != kComputeBenchNames[i]) continue;
    compute = static_cast<Compute>(i);
    return {};
  }
  for (const auto& [other, meant] : kOtherNames) {
    if (name != other) continue;
    compute = meant;
    return {};
  }
  return unsupported("compute is '{}', not one of f64, f32, tf32, f16 and i32", word);
}

Status set_epilogue(Case& of, std::string_view field, const std::string& word) {
  if (field == "bias") {
    of.bias = truth_of(word).value_or(false);
    return truth_of(word).has_value() ? Status() : invalid("bias is '{}', not true or false", word);
  }
  const auto* found = std::ranges::find(kEpilogues, word, &Epilogue::name);
  if (field == "activation" && (found == std::end(kEpilogues) || found->bias))
    return unsupported("activation '{}' is not none, relu or gelu", word);
  if (found == std::end(kEpilogues))
    return invalid("epilogue is '{}', not one of {}", word, names_in(kEpilogues));
  of.bias |= found->bias;
  if (found->activation != Activation::none) of.activation = found->activation;
  return {};
}

Status set_scale(std::optional<int64_t>& mode, std::string_view field, std::string_view value) {
  mode = whole_number(value);
  if (mode && *mode >= 0 && *mode <= 2) return {};
  return invalid("{} is '{}', not 0 for none, 1 for a scalar or 2 for a vector", field, value);
}

Status set_triangle(Case& of, std::string_view word) {
  constexpr std::string_view kPrefix = "hermitian_";
  of.hermitian = word.starts_with(kPrefix);
  const std::string_view half = word.substr(of.hermitian ? kPrefix.size() : 0);
  if (half != "upper" && half != "lower")
    return invalid("triangle is '{}', not upper, lower, hermitian_upper or hermitian_lower", word);
  of.triangle = half == "upper" ? Fill::upper : Fill::lower;
  return {};
}

}  // namespace

Result<Case> Case::of(const Fields& fields) {
  Case made;
  for (const auto& [name, value] : fields) {
    const bool is_required = name == "m" || name == "n" || name == "k" || name == "type";
    if (!value.empty() || is_required) TG_TRY(made.set(name, value));
  }
  TG_TRY(made.check());
  return made;
}

Status Case::set(std::string_view field, std::string_view value) {
  const std::string word = lower_case(value);
  for (const auto& [name, size] : {std::pair{"m", &m},
                                   {"n", &n},
                                   {"k", &k},
                                   {"batch", &batch},
                                   {"lda", &lda},
                                   {"ldb", &ldb},
                                   {"ldd", &ldd}}) {
    if (field == name) return set_size(*size, field, value);
  }
  if (field == "trans_a") return set_transpose(trans_a, conjugate_a, field, word);
  if (field == "trans_b") return set_transpose(trans_b, conjugate_b, field, word);
  if (field == "type" && word == "tf32" && !compute) compute = Compute::tf32;
  for (const auto& [name, own] :
       {std::pair{"type", &type}, {"b_type", &b_type}, {"d_type", &d_type}}) {
    if (field == name) return set_type(*own, field, value);
  }
  if (field == "compute") return set_compute(compute, word);
  if (field == "triangle") return set_triangle(*this, word);
  if (field == "scale_a") return set_scale(scale_a, field, value);
  if (field == "scale_b") return set_scale(scale_b, field, value);
  if (field != "group") return set_epilogue(*this, field, word);
  group = value;
  return {};
}

Status Case::check() const {
  for (const auto& [name, ld, rows, columns] :
       {std::tuple{"lda", lda, trans_a ? k : m, trans_a ? m : k},
        {"ldb", ldb, trans_b ? n : k, trans_b ? k : n},
        {"ldd", ldd, m, n}}) {
    // Nothing uses the leading dimension of a single column, and PyTorch may give it as 1.
    if (ld != 0 && ld < rows && columns > 1)
      return invalid("{} is {}, and must be at least {}", name, ld, rows);
  }
  if (triangle != Fill::full && m != n) return invalid("a triangle needs m and n to be equal");
  if (hermitian && !is_complex(type)) return invalid("a hermitian triangle needs a complex type");
  if (!problem(Memory::host).all_real_or_all_complex())
    return invalid("its types are not all complex or all real");
  return {};
}

Problem Case::problem(Memory memory) const {
  const auto stored = [](Type held, int64_t ld, int64_t rows, int64_t cols, bool row_major) {
    ld = std::max(ld, row_major ? cols : rows);
    return matrix(held, ld, row_major, ld * (row_major ? rows : cols));
  };
  Type output = is_fp8(type) ? Type::bf16 : type;
  if (type == Type::i8) output = Type::i32;
  if (d_type != Type::none) output = d_type;
  Compute full = part_type(type) == Type::f64 ? Compute::f64 : Compute::f32;
  if (is_integer(output)) full = Compute::i32;
  Problem p{.m = m,
            .n = n,
            .k = k,
            .batch = batch,
            .memory = memory,
            .a = stored(type, lda, m, k, trans_a),
            .b = stored(b_type != Type::none ? b_type : type, ldb, k, n, trans_b),
            .c = stored(output, ldd, m, n, false),
            .d = stored(output, ldd, m, n, false),
            .activation = activation,
            .compute = compute.value_or(full),
            // cuBLAS allows this by default, and needs it to choose among all its kernels.
            .narrow_reduction = memory == Memory::device && size_of(output) == 2};
  p.scalar_type = cublas::scalar_type_of(p);
  p.a.conjugate = conjugate_a && is_complex(type);
  p.b.conjugate = conjugate_b && is_complex(type);
  if (triangle != Fill::full) {
    p.a.conjugate = hermitian && trans_a;
    p.b = transposed(p.a);
    p.b.conjugate = hermitian && !trans_a;
    p.c.fill = p.d.fill = triangle;
    p.c.hermitian = p.d.hermitian = hermitian;
  }
  for (Operand* operand : {&p.a, &p.b, &p.c, &p.d}) operand->alignment = 256;
  if (bias) p.bias = per_row(output);
  const auto scale = [this](std::optional<int64_t> mode, const Operand& vector) {
    return std::array{Operand(), per_tensor(Type::f32),
                      vector}[mode.value_or(is_fp8(type) ? 1 : 0)];
  };
  p.scale_a = scale(scale_a, per_row(Type::f32));
  p.scale_b = scale(scale_b, per_column(Type::f32));
  return p;
}

std::string Case::label() const {
  std::string label = text("{} {}{} {}", shape_text(m, n, k, batch), trans_a ? 'T' : 'N',
                           trans_b ? 'T' : 'N', info(type).name);
  for (const Epilogue& epilogue : std::span(kEpilogues).subspan(1)) {
    if (epilogue.bias == bias && epilogue.activation == activation)
      label += text(" {}", epilogue.name);
  }
  if (triangle != Fill::full)
    label +=
        text("{} {}", hermitian ? " hermitian" : "", triangle == Fill::upper ? "upper" : "lower");
  return label;
}

}  // namespace tg::bench
