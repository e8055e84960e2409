/* Built with gcc -fopenmp against MKL 2020.4, this gets a wrong product with no error: MKL's
 * OpenMP runtime and GCC's clash. It prints the largest error that it can see for itself. */
#include <math.h>
#include <stdio.h>

int omp_get_max_threads(void);
void cblas_dgemm(int, int, int, int, int, int, double, const double*, int, const double*, int,
                 double, double*, int);

enum { kSide = 256, kRowMajor = 101, kNoTranspose = 111 };
static double a[kSide][kSide], b[kSide][kSide], c[kSide][kSide];

int main(void) {
  if (omp_get_max_threads() < 1) return 1;
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide; ++j) {
      a[i][j] = sin(i + 3.0 * j * j);
      b[i][j] = cos(5.0 * i * i - j);
    }
  }
  cblas_dgemm(kRowMajor, kNoTranspose, kNoTranspose, kSide, kSide, kSide, 1, a[0], kSide, b[0],
              kSide, 0, c[0], kSide);

  double worst = 0;
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide; ++j) {
      double sum = 0;
      for (int l = 0; l < kSide; ++l) sum += a[i][l] * b[l][j];
      worst = fmax(worst, fabs(sum - c[i][j]));
    }
  }
  printf("%g\n", worst);
  return 0;
}
