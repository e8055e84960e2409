// Householder's QR and Hestenes' one-sided Jacobi SVD. The SVD also solves least squares and the
// Hermitian eigenproblem.
#include <numeric>

#include "check/host/routines/as_product.h"
#include "check/host/routines/dense.h"
#include "check/host/routines/lapack_repair.h"
#include "core/routine_shapes.h"

namespace tg {
namespace {

constexpr auto kA = &RoutineCall::a;
constexpr auto kB = &RoutineCall::b;
constexpr auto kValues = &RoutineCall::values;

// A column or a singular value that is this small beside the largest is only rounding noise.
constexpr double kNegligible = 0x1p-70;

// It is the norm of a column from row `first` down. The squares cannot overflow in long double.
template <typename T>
double length_of(const Dense<T>& a, int64_t first, int64_t col) {
  long double squares = 0;
  for (int64_t row = first; row < a.rows(); ++row)
    squares += squared(Complex<long double>{std::real(a(row, col)), std::imag(a(row, col))});
  return static_cast<double>(std::sqrt(squares));
}

// A QR factorisation with LAPACK's form of the reflectors, and its real diagonal of R.
template <typename T>
struct Qr {
  explicit Qr(Dense<T> a) : packed(std::move(a)), tau(std::min(packed.rows(), packed.cols()), 1) {}

  void eliminate_column(int64_t step) {
    const double below = length_of(packed, step + 1, step);
    const T top = packed(step, step);
    if (below == 0 && std::imag(top) == 0) return;
    const double diagonal = -std::copysign(std::hypot(std::abs(top), below), std::real(top));
    tau(step, 0) = (diagonal - top) / diagonal;
    for (int64_t row = step + 1; row < packed.rows(); ++row) packed(row, step) /= top - diagonal;
    packed(step, step) = diagonal;
    reflect(step, conjugate(tau(step, 0)), packed, step + 1);
  }

  void factorise() {
    for (int64_t step = 0; step < tau.rows(); ++step) eliminate_column(step);
  }

  // Multiplies x by Q, or by its adjoint.
  void multiply(Dense<T>& x, bool adjoint) const {
    for (int64_t i = 0; i < tau.rows(); ++i) {
      const int64_t step = adjoint ? i : tau.rows() - 1 - i;
      reflect(step, adjoint ? conjugate(tau(step, 0)) : tau(step, 0), x, 0);
    }
  }

  void reflect(int64_t step, T factor, Dense<T>& x, int64_t first_col) const {
    for (int64_t col = first_col; col < x.cols(); ++col) {
      T dot = x(step, col);
      for (int64_t row = step + 1; row < x.rows(); ++row)
        dot += conjugate(packed(row, step)) * x(row, col);
      dot *= factor;
      x(step, col) -= dot;
      for (int64_t row = step + 1; row < x.rows(); ++row) x(row, col) -= packed(row, step) * dot;
    }
  }

  Dense<T> packed, tau;
};

// The columns that the caller has fixed come first, and then always the longest that is left.
template <typename T>
void factorise_with_pivots(const CallFactors& arrays, Qr<T>& qr) {
  const RoutineCall& call = arrays.call;
  const Dense<double> is_fixed(arrays.saved.input(&RoutineCall::pivots));
  std::vector<int64_t> order(call.n);
  std::iota(order.begin(), order.end(), 0);
  const auto swap = [&](int64_t one, int64_t other) {
    qr.packed.swap_columns(one, other);
    std::swap(order[one], order[other]);
  };
  int64_t fixed = 0;
  for (int64_t col = 0; col < call.n; ++col) {
    if (is_fixed(col, 0) != 0) swap(fixed++, col);
  }
  for (int64_t step = 0; step < call.least(); ++step) {
    std::pair<double, int64_t> longest{0, step};
    for (int64_t col = step; col < call.n && step >= fixed; ++col) {
      if (const double length = length_of(qr.packed, step, col); length > longest.first)
        longest = {length, col};
    }
    swap(step, longest.second);
    qr.eliminate_column(step);
  }
  for (int64_t col = 0; col < call.n; ++col) call.set_integer(call.pivots, col, order[col] + 1);
}

// A = U S V', for an A with no more columns than rows. The values descend. U is the Q of A V, which
// makes it unitary even where A has lost rank.
template <typename T>
class Svd {
 public:
  explicit Svd(Dense<T> a)
      : values(a.cols(), 1), v(Dense<T>::identity(a.cols(), a.cols())), u(std::move(a)) {
    constexpr int kMostSweeps = 60;
    Dense<T>& w = u.packed;
    double scale = 0;
    for (int64_t col = 0; col < w.cols(); ++col) scale = std::max(scale, length_of(w, 0, col));
    for (int64_t col = 0; col < w.cols() && scale > 0; ++col) {
      for (int64_t row = 0; row < w.rows(); ++row) w(row, col) /= scale;
    }
    for (int sweeps = 0; sweeps < kMostSweeps && sweep(); ++sweeps) continue;
    sort();
    u.factorise();
    for (int64_t col = 0; col < w.cols(); ++col) {
      values(col, 0) *= scale;
      for (int64_t row = 0; row < v.rows() && std::real(w(col, col)) < 0; ++row)
        v(row, col) = -v(row, col);
    }
  }

  Dense<T> columns_of_u(int64_t count) const {
    Dense<T> columns = Dense<T>::identity(u.packed.rows(), count);
    u.multiply(columns, false);
    return columns;
  }

  Dense<double> values;
  Dense<T> v;
  Qr<T> u;

 private:
  // Rotates each pair of columns until they are orthogonal. Returns false if none needed that.
  bool sweep() {
    Dense<T>& w = u.packed;
    const double tolerance = 0x1p-52 * std::sqrt(w.rows());
    bool rotated = false;
    for (int64_t p = 0; p < w.cols(); ++p) {
      for (int64_t q = p + 1; q < w.cols(); ++q) {
        double of_p = 0;
        double of_q = 0;
        T dot{};
        for (int64_t row = 0; row < w.rows(); ++row) {
          of_p += std::norm(w(row, p));
          of_q += std::norm(w(row, q));
          dot += conjugate(w(row, p)) * w(row, q);
        }
        if (std::min(of_p, of_q) < kNegligible * kNegligible ||
            !(std::abs(dot) > tolerance * std::sqrt(of_p * of_q)))
          continue;
        const double ratio = (of_q - of_p) / (2 * std::abs(dot));
        const double tangent =
            std::copysign(1.0, ratio) / (std::abs(ratio) + std::hypot(1.0, ratio));
        const double cosine = 1 / std::hypot(1.0, tangent);
        for (Dense<T>* x : {&w, &v})
          rotate(*x, p, q, cosine, cosine * tangent * dot / std::abs(dot));
        rotated = true;
      }
    }
    return rotated;
  }

  static void rotate(Dense<T>& x, int64_t p, int64_t q, double cosine, T sine) {
    for (int64_t row = 0; row < x.rows(); ++row) {
      const T of_p = x(row, p);
      x(row, p) = cosine * of_p - conjugate(sine) * x(row, q);
      x(row, q) = sine * of_p + cosine * x(row, q);
    }
  }

  void sort() {
    for (int64_t col = 0; col < v.cols(); ++col) values(col, 0) = length_of(u.packed, 0, col);
    double* const first = &values(0, 0);
    for (int64_t col = 0; col < v.cols(); ++col) {
      const int64_t longest = std::max_element(first + col, first + v.cols()) - first;
      std::swap(first[col], first[longest]);
      u.packed.swap_columns(col, longest);
      v.swap_columns(col, longest);
    }
  }
};

template <typename T>
void decompose_singular(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  const bool is_wide = call.m < call.n;
  const Svd<T> svd(Dense<T>(with_op(arrays.saved.input(kA), is_wide ? 'C' : 'N')));
  svd.values.store_in(call.output(kValues));
  const TensorView u = call.output(shapes::job_of_u(call) == 'O' ? kA : &RoutineCall::left_vectors);
  const TensorView vt =
      call.output(shapes::job_of_v(call) == 'O' ? kA : &RoutineCall::right_vectors);
  (is_wide ? svd.v : svd.columns_of_u(u.cols)).store_in(u);
  const Dense<T> v = is_wide ? svd.columns_of_u(vt.rows) : svd.v;
  Dense<T>(with_op(v.view(), 'C')).store_in(vt);
}

// A shift makes the matrix positive definite, and its SVD is then its eigendecomposition.
template <typename T>
void decompose_hermitian(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  Dense<T> a(arrays.saved.input(kA));
  double shift = 0;
  for (int64_t col = 0; col < call.n; ++col) shift = std::hypot(shift, 2 * length_of(a, 0, col));
  for (int64_t i = 0; i < call.n; ++i) a(i, i) += shift;
  const Svd<T> svd(std::move(a));
  Dense<double> values(call.n, 1);
  Dense<T> vectors(call.n, call.n);
  int64_t found = 0;
  for (int64_t rank = 1; rank <= call.n; ++rank) {
    const double value = svd.values(call.n - rank, 0) - shift;
    if (call.range == 'I' && (rank < call.first_index || rank > call.last_index)) continue;
    if (call.range == 'V' && (value <= call.lower_limit.re || value > call.upper_limit.re))
      continue;
    for (int64_t row = 0; row < call.n; ++row) vectors(row, found) = svd.v(row, call.n - rank);
    values(found++, 0) = value;
  }
  if (call.range != 0) call.set_integer(call.count, 0, found);
  values.store_in(call.output(kValues));
  vectors.store_in(call.output(call.range != 0 ? &RoutineCall::right_vectors : kA));
}

// Returns the number of singular values that the routine does not treat as zero.
int64_t rank_of(const RoutineCall& call, const Dense<double>& values) {
  double share = call.tolerance.re >= 0 ? call.tolerance.re : info(call.type).unit_roundoff;
  if (call.routine == Routine::gels) share = 0;
  share = std::max(share, 16 * kNegligible);
  int64_t rank = 0;
  while (rank < values.rows() && values(rank, 0) > share * values(0, 0)) ++rank;
  return rank;
}

// Below X, B is left with a vector that is as long as the residual, as in LAPACK.
template <typename T>
void fit(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  const TensorView a = with_op(arrays.saved.input(kA), call.transposes() ? 'C' : 'N');
  const bool is_wide = a.rows < a.cols;
  const Svd<T> svd(Dense<T>(with_op(a, is_wide ? 'C' : 'N')));
  const int64_t rank = rank_of(call, svd.values);
  Dense<T> b(arrays.saved.input(kB));
  if (!is_wide) svd.u.multiply(b, true);
  Dense<T> x(std::max(a.rows, a.cols), call.k);
  for (int64_t col = 0; col < call.k; ++col) {
    for (int64_t i = 0; i < rank; ++i) {
      for (int64_t row = 0; row < svd.v.rows(); ++row) {
        if (is_wide) x(i, col) += conjugate(svd.v(row, i)) * b(row, col) / svd.values(i, 0);
        if (!is_wide) x(row, col) += svd.v(row, i) * b(i, col) / svd.values(i, 0);
      }
    }
    for (int64_t row = a.cols; row < a.rows; ++row) x(row, col) = b(row, col);
  }
  if (is_wide) svd.u.multiply(x, false);
  TensorView whole_b = call.output(kB);
  whole_b.rows = x.rows();
  x.store_in(whole_b);
  svd.values.store_in(call.output(kValues));
  if (call.routine != Routine::gels) call.set_integer(call.count, 0, rank);
}

template <typename T>
void decompose(const CallFactors& arrays) {
  const RoutineCall& call = arrays.call;
  if (is_least_squares(call.routine)) return fit<T>(arrays);
  if (call.routine > Routine::geev) return decompose_singular<T>(arrays);
  if (is_spectral(call.routine)) return decompose_hermitian<T>(arrays);
  Qr<T> qr{Dense<T>(arrays.saved.input(kA))};
  call.routine == Routine::geqp3 ? factorise_with_pivots(arrays, qr) : qr.factorise();
  qr.packed.store_in(call.output(kA));
  qr.tau.store_in(call.output(&RoutineCall::tau));
}

}  // namespace

bool decompose_again(const CallFactors& arrays) {
  if (arrays.call.routine == Routine::geev) return false;
  is_complex(arrays.call.type) ? decompose<std::complex<double>>(arrays)
                               : decompose<double>(arrays);
  return true;
}

}  // namespace tg
