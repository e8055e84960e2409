#include "platform/cuda/cublas_abi.h"

#include <utility>

namespace tg::cublas {
namespace {

// The numbers are values of cudaDataType_t.
constexpr std::pair<int32_t, Type> kDataTypes[] = {
    {0, Type::f32},   {1, Type::f64}, {2, Type::f16},  {14, Type::bf16}, {28, Type::e4m3},
    {29, Type::e5m2}, {4, Type::c64}, {5, Type::c128}, {3, Type::i8},    {10, Type::i32},
};

// The numbers are values of cublasComputeType_t. The first row for each Compute is the one that we
// ask for. The others are the pedantic and emulated variants.
constexpr std::pair<int32_t, Compute> kComputeTypes[] = {
    {70, Compute::f64},      {68, Compute::f32},        {64, Compute::f16},
    {77, Compute::tf32},     {74, Compute::f32_as_f16}, {75, Compute::f32_as_bf16},
    {68, Compute::fp8_fast}, {71, Compute::f64},        {69, Compute::f32},
    {65, Compute::f16},      {78, Compute::f32},        {72, Compute::i32},
    {73, Compute::i32},
};

std::string version_text(const Library& library, const char* product, const char* getter) {
  auto* const property = library.find<Error(int, int*)>(getter);
  if (property == nullptr) return library.path();
  int parts[3] = {};
  for (int i = 0; i < 3; ++i) property(i, &parts[i]);
  return text("{} {}.{}.{}", product, parts[0], parts[1], parts[2]);
}

}  // namespace

Type type_from(int32_t data_type) {
  for (const auto& [theirs, ours] : kDataTypes) {
    if (theirs == data_type) return ours;
  }
  return Type::none;
}

int32_t data_type_of(Type type) {
  for (const auto& [theirs, ours] : kDataTypes) {
    if (ours == type) return theirs;
  }
  return -1;
}

std::optional<Compute> compute_from(int32_t compute_type) {
  for (const auto& [theirs, ours] : kComputeTypes) {
    if (theirs == compute_type) return ours;
  }
  return std::nullopt;
}

int32_t compute_type_of(Compute compute) {
  for (const auto& [theirs, ours] : kComputeTypes) {
    if (ours == compute) return theirs;
  }
  return -1;
}

Type scalar_type_of(const Problem& p) {
  if (p.compute == Compute::f16) return Type::f16;
  if (p.compute == Compute::i32) return p.d.type == Type::i32 ? Type::i32 : Type::f32;
  if (is_complex(p.d.type)) return p.compute == Compute::f64 ? Type::c128 : Type::c64;
  return p.compute == Compute::f64 ? Type::f64 : Type::f32;
}

#define TG_FIND(ours, theirs, ...)                        \
  found.ours = library.find<Error(__VA_ARGS__)>(#theirs); \
  if (found.ours == nullptr) return unsupported("{} has no {}", library.path(), #theirs);

Result<Lt> Lt::in(const Library& library) {
  Lt found{};
  TG_CUBLASLT_FUNCTIONS(TG_FIND)
  return found;
}

Result<Classic> Classic::in(const Library& library) {
  Classic found{};
  TG_CUBLAS_FUNCTIONS(TG_FIND)
  return found;
}

std::string version_of(const Library& library) {
  const bool classic = library.address_of("cublasGetProperty") != nullptr;
  return version_text(library, "cuBLAS", classic ? "cublasGetProperty" : "cublasLtGetProperty");
}

std::string cusolver_version_of(const Library& library) {
  return version_text(library, "cuSOLVER", "cusolverGetProperty");
}

}  // namespace tg::cublas
