/* Ranks make unequal numbers of products, and sum the last ones. One rank's last input has a NaN.
 */
#include <math.h>
#include <mpi.h>
#include <stdlib.h>

void dgemm_(const char*, const char*, const int*, const int*, const int*, const double*,
            const double*, const int*, const double*, const int*, const double*, double*,
            const int*);

enum { kSide = 32, kElements = kSide * kSide };

static void square(const double* x, double* y) {
  const int side = kSide;
  const double one = 1;
  const double zero = 0;
  dgemm_("N", "N", &side, &side, &side, &one, x, &side, x, &side, &zero, y, &side);
}

int main(int argc, char** argv) {
  static double x[kElements];
  static double y[kElements];
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int source = (int)strtol(argv[1], NULL, 10);
  for (int i = 0; i < (rank == source ? 50 : 1 + rank); ++i) square(x, y);
  x[0] = rank == source ? NAN : 1;
  square(x, y);
  MPI_Allreduce(y, x, kElements, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  square(x, y);
  return MPI_Finalize();
}
