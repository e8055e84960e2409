// Products that never reach an exported function, told by the libraries that a process has loaded.
#pragma once

#include <array>
#include <string_view>

namespace tg {

struct BlindSpot {
  std::string_view name;                      // Of its counter.
  std::array<std::string_view, 2> libraries;  // Parts of a path.
  std::string_view meaning;
};

inline constexpr std::array<BlindSpot, 4> kBlindSpots = {{
    {"unseen_xla",
     {"/jaxlib/"},
     "XLA's own kernels; on a GPU, XLA_FLAGS=--xla_gpu_enable_triton_gemm=false sends them to "
     "cuBLAS"},
    {"unseen_triton",
     {"/libtriton"},
     "Triton's kernels; TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_BACKENDS=ATEN keeps torch.compile's "
     "products in cuBLAS"},
    {"unseen_pytorch",
     {"/libtorch_cpu"},
     "PyTorch's fused attention and convolutions, and its 16-bit products on the CPU"},
    {"unseen_lapack",
     {"openblas", "/libmkl_"},
     "the products inside OpenBLAS's or MKL's own LAPACK routines; those of netlib's LAPACK are "
     "seen"},
}};

}  // namespace tg
