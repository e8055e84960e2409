#include "bench/bench_flags.h"

#include "bench/type_names.h"

namespace tg::bench {
namespace {

constexpr BenchFlag kFlagsOfFields[] = {
    {"-m,--sizem", "m", "Rows of D"},
    {"-n,--sizen", "n", "Columns of D"},
    {"-k,--sizek", "k", "Terms in each sum"},
    {"--transA,--transposeA", "trans_a", "N, T or C"},
    {"--transB,--transposeB", "trans_b", "N, T or C"},
    {"--batch_count,--batch", "batch", "Matrices in a strided batch"},
    {"--type", "type", "f32 (the default), f64, f16, bf16, e4m3, e5m2, c64, c128 or i8"},
    {"--activation_type", "activation"},
    {"--bias_vector", "bias", "", FlagValue::optional},
    {"--epilogue", "epilogue", "none, bias, relu, gelu, bias_relu or bias_gelu"},
    {"--triangle", "triangle",
     "For syrk, upper or lower; for herk, hermitian_upper or hermitian_lower"},
    {"--precision,-r", "type"},
    {"--a_type", "type"},
    {"--b_type", "b_type"},
    {"--d_type", "d_type"},
    {"--compute_type", "compute"},
    {"--lda", "lda"},
    {"--ldb", "ldb"},
    {"--ldd", "ldd"},
    {"--scaleA", "scale_a", "", FlagValue::optional},
    {"--scaleB", "scale_b", "", FlagValue::optional},
};

struct OtherFlags {
  std::string_view list;  // Separated by spaces.
  FlagValue value;
  FlagEffect effect;
};

constexpr OtherFlags kOtherFlags[] = {
    {"--function,-f --uplo --api_method --ldc --lde --stride_a --stride_b --stride_c --stride_d "
     "--stride_e --stride_x --stride_y --incx --incy --alpha --alphai --beta --betai --batch_mode "
     "--bias_source --bias_stride --c_type --scale_type --bias_type --aux_type --algo_method "
     "--algo --solution_index --requested_solution --flags --rotating --cold_iters,-j --iters,-i "
     "--initialization --workspace --device --activation_arg1 --activation_arg2 --splitk --wgm "
     "--function_filter --skip_slow_solution_ratio --uniform_summation_order",
     FlagValue::required, FlagEffect::known},
    {"--any_stride --verify,-v --flush --HMM --print_kernel_info --use_gpu_timer --use_user_args "
     "--c_equal_d --c_noalias_d --log_function_name --atomics_allowed --atomics_not_allowed "
     "--outofplace",
     FlagValue::optional, FlagEffect::known},
    {"--scaleC --scaleD --scaleAlpha_vector --amaxScaleA --amaxScaleB --amaxD --use_e --swizzleA "
     "--swizzleB --compute_input_typeA --compute_input_typeB",
     FlagValue::optional, FlagEffect::left_out},
    {"--gradient --grouped_gemm --yaml --data", FlagValue::optional, FlagEffect::refused},
};

std::vector<BenchFlag> all_flags() {
  std::vector<BenchFlag> table(std::begin(kFlagsOfFields), std::end(kFlagsOfFields));
  for (auto [list, value, effect] : kOtherFlags) {
    for (size_t end = 0; end != std::string_view::npos; list.remove_prefix(end + 1)) {
      end = list.find(' ');
      table.push_back({.names = list.substr(0, end), .value = value, .effect = effect});
    }
  }
  return table;
}

// A view of the flags by any of their spellings.
class FlagsByName {
 public:
  explicit FlagsByName(Flags& flags) : flags_(flags) {}

  bool has(std::string_view spelling) const { return has_flag(flags_, spelling); }
  std::string get(std::string_view spelling, const std::string& otherwise = "") const {
    return has(spelling) ? flags_.at(key(spelling)) : otherwise;
  }
  void set(std::string_view spelling, std::string value) {
    flags_[key(spelling)] = std::move(value);
  }
  void set_default(std::string_view spelling, const std::string& value) {
    flags_.try_emplace(key(spelling), value);
  }

 private:
  static std::string key(std::string_view spelling) {
    return std::string(bench_flag(spelling)->names);
  }

  Flags& flags_;
};

// Restates rocblas-bench's gemv, syrk and herk as the products that they compute.
Status restate_function(FlagsByName flags) {
  const std::string function = flags.get("--function", "gemm");
  const std::string routine = function.substr(0, function.find('_'));
  const std::string op = flags.get("--transA", "N");
  const bool is_transposed = lower_case(op) != "n";
  if (routine == "gemv") {
    const std::string rows = flags.get("-m", "128");
    const std::string columns = flags.get("-n", "128");
    flags.set("-m", is_transposed ? columns : rows);
    flags.set("-k", is_transposed ? rows : columns);
    flags.set("-n", "1");
  } else if (routine == "syrk" || routine == "herk") {
    flags.set("-m", flags.get("-n", "128"));
    flags.set("--transB", is_transposed ? "N" : "T");
    flags.set("--triangle", text("{}{}", routine == "herk" ? "hermitian_" : "",
                                 lower_case(flags.get("--uplo")) == "l" ? "lower" : "upper"));
  } else if (routine != "gemm" && routine != "matmul") {
    return unsupported("its function is {}, not gemm, gemv, syrk or herk", function);
  }
  return {};
}

void add_defaults(FlagsByName flags, Defaults defaults, std::vector<std::string>& notes) {
  for (const char* size : {"-m", "-n", "-k"}) {
    if (!flags.has(size)) notes.push_back(text("it has no {}, whose default is 128", size));
    flags.set_default(size, "128");
  }
  // In both tools, each operand's type is --precision unless it is given. But --a_type alone names
  // a mixture that they refuse, and then stands for all three.
  const Result<Type> a = type_named("", flags.get("--a_type"));
  const bool is_stated = flags.has("--precision");
  const bool takes_default = a.ok() && is_fp8(*a) && flags.has("--b_type");
  if (!flags.has("--type"))
    flags.set_default("--precision", defaults == Defaults::rocblas ? "f32_r" : "f16_r");
  if (flags.has("--precision") && flags.has("--a_type") && (is_stated || takes_default)) {
    flags.set_default("--b_type", flags.get("--precision"));
    flags.set_default("--d_type", flags.get("--precision"));
  }
  flags.set_default("--scaleA", "0");
  flags.set_default("--scaleB", "0");
  if (defaults == Defaults::rocblas && flags.has("--ldc"))
    flags.set_default("--ldd", flags.get("--ldc"));
}

bool is_off(const std::string& value) { return value == "0" || lower_case(value) == "false"; }

}  // namespace

const std::vector<BenchFlag>& bench_flag_table() {
  static const std::vector<BenchFlag> kTable = all_flags();
  return kTable;
}

const BenchFlag* bench_flag(std::string_view spelling) {
  static const auto kBySpelling = [] {
    std::map<std::string, const BenchFlag*, std::less<>> flags;
    for (const BenchFlag& flag : bench_flag_table()) {
      for (const std::string& name : split(flag.names, ',')) flags[name] = &flag;
    }
    return flags;
  }();
  const auto found = kBySpelling.find(spelling);
  return found == kBySpelling.end() ? nullptr : found->second;
}

bool has_flag(const Flags& flags, std::string_view spelling) {
  return flags.contains(std::string(bench_flag(spelling)->names));
}

Result<Case> case_from_flags(Flags flags, Defaults defaults, std::vector<std::string>& notes) {
  TG_TRY(restate_function(FlagsByName(flags)));
  for (const auto& [names, value] : flags) {
    const FlagEffect effect = bench_flag(names.substr(0, names.find(',')))->effect;
    if (effect == FlagEffect::known || is_off(value)) continue;
    if (effect == FlagEffect::refused) return unsupported("truegemm cannot run {}", names);
    notes.push_back(text("it is timed without {}", names));
  }
  if (defaults != Defaults::truegemm) add_defaults(FlagsByName(flags), defaults, notes);
  Fields fields;
  for (const BenchFlag& flag : kFlagsOfFields) {
    const auto given = flags.find(std::string(flag.names));
    // A leading dimension of 0 asks for the least.
    if (given != flags.end() && !(flag.field.starts_with("ld") && given->second == "0"))
      fields.emplace_back(flag.field, given->second);
  }
  return Case::of(fields);
}

}  // namespace tg::bench
