/* Calls a BLAS in each way that depends on the processor's calling convention, checks each result,
 * and then makes a NaN. Given the path of the preload library, it first loads that itself, and has
 * it rewrite the import tables as truegemm.watch() does. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>

typedef void Dgemm(int, int, int, int, int, int, double, const double*, int, const double*, int,
                   double, double*, int);
Dgemm cblas_dgemm;
void sgemm_(const char*, const char*, const int*, const int*, const int*, const float*,
            const float*, const int*, const float*, const int*, const float*, float*, const int*);
void cblas_sgemm(int, int, int, int, int, int, float, const float*, int, const float*, int, float,
                 float*, int);

enum { kSide = 24, kElements = kSide * kSide, kColumnMajor = 102, kAsItIs = 111 };

int main(int argc, char** argv) {
  if (argc > 1) {
    int (*attach)(void) = NULL;
    *(void**)&attach = dlsym(dlopen(argv[1], RTLD_NOW), "truegemm_attach_v1");
    if (attach == NULL || attach() != 0) return 2;
  }
  static double a[kElements];
  static double c[kElements];
  static float x[kElements];
  static float z[kElements];
  for (int i = 0; i < kElements; ++i) a[i] = c[i] = x[i] = z[i] = 1;

  /* Integers go in registers and on the stack, and reals in registers of their own. */
  cblas_dgemm(kColumnMajor, kAsItIs, kAsItIs, kSide, kSide, kSide, 2, a, kSide, a, kSide, 3, c,
              kSide);
  cblas_sgemm(kColumnMajor, kAsItIs, kAsItIs, kSide, kSide, kSide, 2, x, kSide, x, kSide, 3, z,
              kSide);
  const int side = kSide;
  const float one = 1;
  sgemm_("N", "T", &side, &side, &side, &one, x, &side, x, &side, &one, z, &side);
  Dgemm* found = NULL;
  *(void**)&found = dlsym(RTLD_DEFAULT, "cblas_dgemm");
  found(kColumnMajor, kAsItIs, kAsItIs, kSide, kSide, kSide, 1, a, kSide, a, kSide, 1, c, kSide);
  int wrong = 0;
  for (int i = 0; i < kElements; ++i) wrong += c[i] != 3 * kSide + 3 || z[i] != 3 * kSide + 3;
  printf("%d wrong\n", wrong);

  a[5] = NAN;
  cblas_dgemm(kColumnMajor, kAsItIs, kAsItIs, kSide, kSide, kSide, 1, a, kSide, c, kSide, 0,
              (double[kElements]){0}, kSide);
  return 0;
}
