// The probe before a kernel that cannot count its own SMs. Each block takes a whole SM's shared
// memory, so it runs only where a GEMM's block could.
#include "core/sm_marks.h"

extern "C" __global__ void truegemm_mark_sms(const tg::SmMarks marks) {
  if (threadIdx.x == 0) marks.mark();
}
