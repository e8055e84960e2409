#include "backends/backend.h"

#include "backends/cublas/cublaslt.h"
#include "backends/hopper/hopper.h"
#include "backends/reference/reference.h"

namespace tg {
namespace {

constexpr Backend kBackends[] = {
    {"cublaslt", "NVIDIA's cuBLASLt", false, true, cublas::kSolutions, cublas::prepare},
    {"hopper", "our kernels for H100 and H200", false, true, hopper::kSolutions, hopper::prepare},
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
