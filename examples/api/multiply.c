/* One product on the CPU. The matrices are column-major, as in BLAS. */
#include <stdio.h>
#include <truegemm/truegemm.h>

int main(void) {
  const float a[] = {1, 4, 2, 5, 3, 6};    /* 2 x 3 */
  const float b[] = {7, 9, 11, 8, 10, 12}; /* 3 x 2 */
  float c[4];
  if (truegemm_gemm(TRUEGEMM_HOST, TRUEGEMM_F32, TRUEGEMM_OP_N, TRUEGEMM_OP_N, 2, 2, 3, 1, a, 2, b,
                    3, 0, c, 2, NULL) != TRUEGEMM_OK) {
    fprintf(stderr, "%s\n", truegemm_last_error());
    return 1;
  }
  printf("%g %g\n%g %g\n", c[0], c[2], c[1], c[3]);
  return 0;
}
