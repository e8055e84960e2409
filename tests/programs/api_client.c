/* The C API from strict C, linked as a user would link it. */
#include <math.h>
#include <stdio.h>
#include <truegemm/truegemm.h>

int main(void) {
  float a[] = {1, 2, 3, 4};
  const float b[] = {5, 6, 7, 8};
  float c[4];
  for (int call = 0; call < 2; ++call, a[3] = NAN) {
    if (truegemm_gemm(TRUEGEMM_HOST, TRUEGEMM_F32, TRUEGEMM_OP_N, TRUEGEMM_OP_N, 2, 2, 2, 1, a, 2,
                      b, 2, 0, c, 2, NULL) != TRUEGEMM_OK) {
      puts(truegemm_last_error());
      return 1;
    }
    if (call == 0) printf("%g %g %g %g\n", c[0], c[1], c[2], c[3]);
  }
  return 0;
}
