// A blind spot is arithmetic that never reaches a function which we intercept. The summary names
// one if the process has loaded a library that is known to have it.
#pragma once

#include <array>
#include <string_view>

namespace tg {

struct BlindSpot {
  std::string_view name;                      // The name of its counter.
  std::array<std::string_view, 4> libraries;  // Substrings of the libraries' paths.
  std::string_view meaning;  // It is empty for a blind spot that only a GPU program has.
  std::string_view on_gpu;   // If it is not empty, it is the meaning for a GPU program.
  // These libraries count too, unless it may be NumPy that has loaded them.
  std::array<std::string_view, 3> without_numpy;
  // Many packages import SciPy. So a process that computes on a GPU has this blind spot only once
  // it has also called LAPACK on the host.
  bool needs_host_lapack = false;
};

// Those that usually hide the most work come first.
inline constexpr std::array<BlindSpot, 5> kBlindSpots = {{
    {"unseen_xla",
     {"/jaxlib/"},
     "XLA's own kernels, which compute all of JAX's products on the CPU",
     "XLA's own kernels; XLA_FLAGS=--xla_gpu_enable_triton_gemm=false sends their products to "
     "cuBLAS"},
    {"unseen_pytorch",
     {"/libtorch_cpu"},
     "PyTorch's 16-bit products, convolutions and fused attention",
     "PyTorch's fused attention and convolutions"},
    {"unseen_triton",
     {"/libtriton"},
     "",
     "Triton's kernels; TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_BACKENDS=ATEN keeps torch.compile's "
     "products in cuBLAS"},
    // PyTorch and CuPy load these at their first use of cuSOLVER.
    {"unseen_cusolver",
     {"/libtorch_cuda_linalg", "/cuda/libs/cusolver."},
     "",
     "cuSOLVER's routines other than LU and Cholesky, such as QR, eigenvalues and the SVD"},
    // NumPy calls only routines that are checked.
    {"unseen_lapack",
     {"/_flapack", "/modules/lapack", "/liboctave", "/liblapacke"},
     "the LAPACK routines that truegemm does not check, such as those for banded, indefinite and "
     "generalised problems",
     "",
     {"openblas", "/libmkl_", "/liblapack"},
     true},
}};

}  // namespace tg
