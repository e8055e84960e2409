// The part of cuBLAS's and cuBLASLt's ABI that we use, which is the same in versions 12 and 13.
//
// tests/unit/vendor_abi_test.cpp compares it with NVIDIA's headers, except for the functions of
// Classic, which those headers overload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/problem.h"
#include "platform/device.h"
#include "platform/library.h"

namespace tg::cublas {

using Error = int;
using Handle = void*;
using Descriptor = void*;

enum Operation : int32_t { kOpN = 0, kOpT = 1, kOpC = 2 };
enum FillMode : int32_t { kLower = 0, kUpper = 1, kFull = 2 };
enum PointerMode : int32_t { kHostPointers = 0, kDevicePointers = 1 };
enum Order : int32_t { kColumnMajor = 0, kRowMajor = 1 };
enum ScaleMode : int32_t {
  kScalarScale = 0,
  kVectorScale = 3,
  kLineBlockScales = 4,
  kSquareBlockScales = 5
};
// The two low bits of a math mode choose one of the first four values. The others are flags.
enum MathMode : int32_t {
  kDefaultMath = 0,
  kTensorOpMath = 1,
  kPedanticMath = 2,
  kTf32Math = 3,
  kEmulatedF32 = 4,
  kEmulatedF64 = 8,
  kNoNarrowReduction = 16
};
inline constexpr int32_t kMathChoiceBits = 3;
inline constexpr int32_t kKnownMathBits = 31;
enum Epilogue : uint32_t {
  kNoEpilogue = 1,
  kRelu = 2,
  kBias = 4,
  kGelu = 32,
  kAux = 128,
  kGeluGradient = 192,
  kGeluAndBiasGradients = 208,
  kBiasGradientA = 256,
  kBiasGradientB = 512
};

enum LayoutAttribute : int {
  kLayoutType = 0,
  kLayoutOrder = 1,
  kLayoutRows = 2,
  kLayoutCols = 3,
  kLayoutLd = 4,
  kLayoutBatch = 5,
  kLayoutBatchStride = 6,
  kLayoutBatchMode = 8,
};

enum MatmulAttribute : int {
  kComputeType = 0,
  kScaleType = 1,
  kPointerMode = 2,
  kTransA = 3,
  kTransB = 4,
  kTransC = 5,
  kFillMode = 6,
  kEpilogue = 7,
  kBiasPointer = 8,
  kBiasBatchStride = 10,
  kAuxPointer = 11,
  kAuxLd = 12,
  kAuxBatchStride = 13,
  kSmCountTarget = 15,
  kScaleAPointer = 17,
  kScaleBPointer = 18,
  kScaleCPointer = 19,
  kScaleDPointer = 20,
  kAmaxPointer = 21,
  kAuxType = 22,
  kFastAccumulation = 25,
  kBiasType = 26,
  kScaleAMode = 31,
  kScaleBMode = 32,
  kBatchInvariance = 41,  // Older releases lack it.
};

enum PreferenceAttribute : int {
  kMaxWorkspace = 1,
  kReductionMask = 3,
  kAlignmentA = 5,  // B, C and D follow.
};

enum AlgorithmAttribute : int {
  kAlgorithmId = 0,
  kAlgorithmTile = 1,
  kAlgorithmSplits = 2,
  kAlgorithmReduction = 3,
  kAlgorithmStages = 6,
};

inline constexpr int32_t kDefaultTensorAlgorithm = 99;
inline constexpr uint32_t kNoReduction = 0;
inline constexpr uint32_t kReductionInComputeType = 2;
inline constexpr int32_t kPedanticF32 = 69;  // These two are compute types.
inline constexpr int32_t kPedanticF64 = 71;
// The value of kBatchInvariance that leaves it to the environment variable.
inline constexpr uint32_t kInvarianceUnset = 0x8000;
inline constexpr uint32_t kPointerArray = 1;

struct Algorithm {
  uint64_t opaque[8];
};

struct Heuristic {
  Algorithm algorithm;
  size_t workspace;
  Error state;
  float waves;
  int reserved[4];
};

// Returns Type::none for a type that we do not handle.
Type type_from(int32_t data_type);
int32_t data_type_of(Type type);
// Returns whether it is one of the FP4 and FP6 types.
constexpr bool is_packed(int32_t data_type) { return data_type >= 31 && data_type <= 33; }

std::optional<Compute> compute_from(int32_t compute_type);
int32_t compute_type_of(Compute compute);

// Returns the type of alpha and beta, for a caller that does not state it.
Type scalar_type_of(const Problem& problem);

// clang-format off
#define TG_CUBLASLT_FUNCTIONS(X)                                                                  \
  X(create, cublasLtCreate, Handle*)                                                              \
  X(create_matmul, cublasLtMatmulDescCreate, Descriptor*, int32_t, int32_t)                       \
  X(destroy_matmul, cublasLtMatmulDescDestroy, Descriptor)                                        \
  X(set_matmul, cublasLtMatmulDescSetAttribute, Descriptor, int, const void*, size_t)             \
  X(get_matmul, cublasLtMatmulDescGetAttribute, Descriptor, int, void*, size_t, size_t*)          \
  X(create_layout, cublasLtMatrixLayoutCreate, Descriptor*, int32_t, uint64_t, uint64_t, int64_t) \
  X(destroy_layout, cublasLtMatrixLayoutDestroy, Descriptor)                                      \
  X(set_layout, cublasLtMatrixLayoutSetAttribute, Descriptor, int, const void*, size_t)           \
  X(get_layout, cublasLtMatrixLayoutGetAttribute, Descriptor, int, void*, size_t, size_t*)        \
  X(create_preference, cublasLtMatmulPreferenceCreate, Descriptor*)                               \
  X(destroy_preference, cublasLtMatmulPreferenceDestroy, Descriptor)                              \
  X(set_preference, cublasLtMatmulPreferenceSetAttribute, Descriptor, int, const void*, size_t)   \
  X(get_algorithm, cublasLtMatmulAlgoConfigGetAttribute, const Algorithm*, int, void*, size_t,    \
    size_t*)                                                                                      \
  X(heuristics, cublasLtMatmulAlgoGetHeuristic, Handle, Descriptor, Descriptor, Descriptor,       \
    Descriptor, Descriptor, Descriptor, int, Heuristic*, int*)                                    \
  X(matmul, cublasLtMatmul, Handle, Descriptor, const void*, const void*, Descriptor,             \
    const void*, Descriptor, const void*, const void*, Descriptor, void*, Descriptor,             \
    const Algorithm*, void*, size_t, Stream)

#define TG_CUBLAS_FUNCTIONS(X)                                                                    \
  X(create, cublasCreate_v2, Handle*)                                                             \
  X(set_stream, cublasSetStream_v2, Handle, Stream)                                         \
  X(set_workspace, cublasSetWorkspace_v2, Handle, void*, size_t)                                  \
  X(set_pointer_mode, cublasSetPointerMode_v2, Handle, int32_t)                                   \
  X(set_math_mode, cublasSetMathMode, Handle, int32_t)                                            \
  X(set_sm_count_target, cublasSetSmCountTarget, Handle, int32_t)                                 \
  X(gemm_batched, cublasGemmBatchedEx, Handle, int32_t, int32_t, int32_t, int32_t, int32_t,       \
    const void*, const void*, int32_t, int32_t, const void*, int32_t, int32_t, const void*,       \
    void*, int32_t, int32_t, int32_t, int32_t, int32_t)                                           \
  X(gemm_strided, cublasGemmStridedBatchedEx, Handle, int32_t, int32_t, int32_t, int32_t,         \
    int32_t, const void*, const void*, int32_t, int32_t, int64_t, const void*, int32_t, int32_t,  \
    int64_t, const void*, void*, int32_t, int32_t, int64_t, int32_t, int32_t, int32_t)
// clang-format on

#define TG_MEMBER(ours, theirs, ...) Error (*ours)(__VA_ARGS__);
// The functions of one loaded libcublasLt.
struct Lt {
  TG_CUBLASLT_FUNCTIONS(TG_MEMBER)

  static Result<Lt> in(const Library& library);
};

// The functions of one loaded libcublas.
struct Classic {
  TG_CUBLAS_FUNCTIONS(TG_MEMBER)

  static Result<Classic> in(const Library& library);
};
#undef TG_MEMBER

// Returns a text such as "cuBLAS 13.1.0". The library may be libcublas or libcublasLt.
std::string version_of(const Library& library);
// Returns a text such as "cuSOLVER 12.0.4".
std::string cusolver_version_of(const Library& library);

}  // namespace tg::cublas
