#include "check/host/kernels.h"

#include "platform/cpu.h"

namespace tg {

extern const CpuKernels kCheckKernels_portable, kCheckKernels_avx2, kCheckKernels_avx512;

const CpuKernels& cpu_kernels([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return kCheckKernels_avx512;
  if (isa == Isa::avx2) return kCheckKernels_avx2;
#endif
  return kCheckKernels_portable;
}

const CpuKernels& cpu_kernels() {
  static const CpuKernels& best = cpu_kernels(best_isa());
  return best;
}

}  // namespace tg
