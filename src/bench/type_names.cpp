#include "bench/type_names.h"

#include <map>
#include <span>

namespace tg::bench {
namespace {

// For each Type, in lower case. kTypes has our own names and hipBLASLt's.
constexpr std::array<std::string_view, kTypes.size()> kOtherNames = {
    "",
    "float64 fp64 double r_64f d",
    "float32 fp32 float single tf32 r_32f s",
    "float16 fp16 half r_16f h",
    "bfloat16 r_16bf r_16b",
    "float8_e4m3fn float8_e4m3 fp8_e4m3 r_8f_e4m3",
    "float8_e5m2 fp8_e5m2 r_8f_e5m2",
    "complex128 cdouble c10::complex<double> c_64f z",
    "complex64 cfloat c10::complex<float> c_32f c",
    "int8 r_8i",
    "int32 r_32i"};

std::map<std::string, Type> types_by_name() {
  std::map<std::string, Type> types;
  for (size_t i = 1; i < kTypes.size(); ++i) {
    const TypeInfo& own = kTypes[i];
    for (std::string& name : split(text("{} {} {}", own.name, own.bench_name, kOtherNames[i]), ' '))
      types.emplace(std::move(name), static_cast<Type>(i));
  }
  return types;
}

}  // namespace

Result<Type> type_named(std::string_view field, std::string_view word) {
  static const std::map<std::string, Type> kByName = types_by_name();
  std::string name = lower_case(word);
  // Python prints a type as "torch.float16", or as "<class 'numpy.float16'>".
  if (name.ends_with("'>")) name.resize(name.size() - 2);
  name.erase(0, name.rfind('.') + 1);
  if (const auto found = kByName.find(name); found != kByName.end()) return found->second;
  if (name.find("fnuz") != std::string::npos)
    return unsupported("{} is '{}', which is a type that only AMD's GPUs have", field, word);
  return unsupported("{} is '{}', not one of {}", field, word,
                     names_in(std::span(kTypes).subspan(1)));
}

}  // namespace tg::bench
