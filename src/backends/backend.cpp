#include "backends/backend.h"

#include "backends/blas/blas.h"
#include "backends/cpu/cpu.h"
#include "backends/cublas/cublas.h"
#include "backends/cublas/cublaslt.h"
#include "backends/general/general.h"
#include "backends/hopper/hopper.h"
#include "backends/onednn/onednn.h"
#include "backends/reference/reference.h"
#include "platform/string_pool.h"

namespace tg {
namespace {

// Name, summary, on the host, on a GPU, solutions, prepare.
constexpr Backend kBackends[] = {
    {"cublaslt", "NVIDIA's cuBLASLt", false, true, cublas::kSolutions, cublas::prepare},
    {"hopper", "our kernels for H100 and H200", false, true, hopper::kSolutions, hopper::prepare},
    {"cublas", "NVIDIA's cuBLAS", false, true, 1, cublas::prepare_classic},
    {"cpu", "our kernels for CPUs", true, false, cpu::kSolutions, cpu::prepare},
    {"openblas", "OpenBLAS", true, false, 1, blas::prepare<blas::Vendor::openblas>},
    {"blis", "BLIS", true, false, 1, blas::prepare<blas::Vendor::blis>},
    {"mkl", "Intel's MKL", true, false, 1, blas::prepare<blas::Vendor::mkl>},
    {"blas", "any other BLAS", true, false, 1, blas::prepare<blas::Vendor::other>},
    {"onednn", "oneDNN", true, false, onednn::kSolutions, onednn::prepare},
    {"general", "our GPU kernel for any type, without tensor cores", false, true, 1,
     general::prepare},
    {"reference", "slow, in higher precision", true, true, 1, reference::prepare},
};

}  // namespace

std::string hint_text(const SmHint& hint) {
  if (hint.sms == 0) return "the whole GPU";
  return text("{} SMs{}{}", hint.sms, hint.pairs > 0 ? text(" ({} pairs)", hint.pairs) : "",
              hint.bursts ? ", in bursts" : "");
}

std::string Identity::details() const {
  if (threads == 0) return kernel;
  return text("{}{}{}", kernel, kernel.empty() ? "" : ", ", counted(threads, "thread"));
}

const char* Plan::name_kernel() const {
  static constinit StringPool names;
  const auto [library, kernel, threads] = identity();
  return kernel_name_ = names.intern(kernel.empty() ? library : text("{} ({})", library, kernel));
}

Status require_no_side_outputs(const Problem& problem, std::string_view backend) {
  if (!problem.extras.amax && !problem.extras.aux) return {};
  return unsupported("{} has no {}", backend, problem.extras.amax ? "amax" : "auxiliary output");
}

Status require_ordinary(const Problem& problem, std::string_view backend) {
  if (problem.ordinary()) return {};
  if (problem.extras.any())
    return unsupported("{} has no scale of C or D, amax or auxiliary output", backend);
  return unsupported("{} has no complex or integer types, and no triangles", backend);
}

std::span<const Backend> backends() { return kBackends; }

Result<const Backend*> find_backend(std::string_view name) {
  for (const Backend& backend : kBackends) {
    if (backend.name == name) return &backend;
  }
  return invalid("there is no backend '{}'; the backends are {}", name, names_in(kBackends));
}

}  // namespace tg
