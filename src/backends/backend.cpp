#include "backends/backend.h"

#include "backends/blas/blas.h"
#include "backends/cpu/cpu.h"
#include "backends/cublas/cublaslt.h"
#include "backends/hopper/hopper.h"
#include "backends/onednn/onednn.h"
#include "backends/reference/reference.h"

namespace tg {
namespace {

constexpr Backend kBackends[] = {
    {"cublaslt", "NVIDIA's cuBLASLt", false, true, cublas::kSolutions, cublas::prepare},
    {"hopper", "our kernels for H100 and H200", false, true, hopper::kSolutions, hopper::prepare},
    {"cpu", "our kernels for CPUs", true, false, cpu::kSolutions, cpu::prepare},
    {"openblas", "OpenBLAS", true, false, 1, blas::prepare<blas::Vendor::openblas>},
    {"blis", "BLIS", true, false, 1, blas::prepare<blas::Vendor::blis>},
    {"mkl", "Intel's MKL", true, false, 1, blas::prepare<blas::Vendor::mkl>},
    {"blas", "any other BLAS", true, false, 1, blas::prepare<blas::Vendor::other>},
    {"onednn", "oneDNN", true, false, onednn::kSolutions, onednn::prepare},
    {"reference", "slow, in higher precision", true, true, 1, reference::prepare},
};

}  // namespace

std::span<const Backend> backends() { return kBackends; }

Result<const Backend*> find_backend(std::string_view name) {
  for (const Backend& backend : kBackends) {
    if (backend.name == name) return &backend;
  }
  return invalid("there is no backend '{}'; the backends are {}", name, names_in(kBackends));
}

}  // namespace tg
