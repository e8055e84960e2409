#include "backends/cpu/blocking.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace tg::cpu {
static int64_t dev(const char* n, int64_t d) { return getenv(n) ? atoll(getenv(n)) : d; }
namespace {

// Waking a thread costs about as much as this many vector multiply-adds.
constexpr double kWorkForAThread = 20'000;
constexpr int64_t kMostDotColumns = 4;
constexpr int64_t kMostStreamedColumns = 32;

// The size of even parts of `total`: at most about `most`, and a multiple of `multiple`.
int64_t even_part(int64_t total, int64_t most, int64_t multiple) {
  most = std::max(most / multiple, int64_t{1}) * multiple;
  return round_up(ceil_div(total, ceil_div(total, most)), multiple);
}

// `p` has D column-major. With few columns and A along k, or with few rows, the long side has to be
// read where it lies, and the other orientation may do that better.
bool gains_by_swapping(const Problem& p, int lanes) {
  if (p.m * p.n * p.k < 64 * 64 * 64) return p.m == 1 && p.n > 1;
  if (p.n <= kMostStreamedColumns && p.n < p.m) return !p.a.column_major() && p.n > kMostDotColumns;
  if (p.m > kMostStreamedColumns || p.m >= p.n) return false;
  return !p.b.column_major() || p.m <= std::min<int64_t>(kMostDotColumns, lanes / 2);
}

Path path_for(const Problem& p, const Processor& processor, int64_t size, bool native_a,
              bool uniform_order) {
  if (uniform_order || !native_a) return Path::packed;
  if (!p.a.column_major() && p.n <= kMostDotColumns && p.k >= 2 * processor.lanes)
    return Path::dots;
  const int64_t a_bytes = round_up<int64_t>(p.m, processor.lanes) * p.k * size;
  if (a_bytes <= kStackBytes && p.n * (p.m + p.k) * size <= 4 * kStackBytes) return Path::small;
  return p.a.column_major() && p.n <= kMostStreamedColumns && p.m > p.n ? Path::streamed
                                                                        : Path::packed;
}

// Halves the tasks until every thread has one, and then several while they are still large.
void divide_for_threads(Blocking& blocking, const Problem& p, int64_t height) {
  const auto tasks = [&] {
    return ceil_div(p.m, blocking.rows) * ceil_div(p.n, blocking.cols) * p.batch;
  };
  const bool packed = blocking.path == Path::packed;
  while (blocking.threads > 1 && tasks() < 8 * blocking.threads) {
    const bool needed = tasks() < blocking.threads ||
                        (tasks() < 4 * blocking.threads && tasks() % blocking.threads != 0);
    // Each task packs its A again, which costs less the more columns it serves.
    const bool by_rows =
        blocking.rows > (needed ? height : 128) && (!packed || 8 * blocking.rows >= blocking.cols);
    const bool by_cols =
        packed && blocking.cols > (needed ? 24 : (blocking.rows <= height ? 256 : 1024));
    if (by_rows && (needed || packed || blocking.rows > 1024)) {
      blocking.rows = even_part(p.m, round_up(blocking.rows / 2, height), height);
    } else if (by_cols) {
      blocking.cols = even_part(p.n, round_up<int64_t>(blocking.cols / 2, 8), 8);
    } else {
      break;
    }
  }
  if (p.grouped == Axis::none)
    blocking.threads = static_cast<int>(std::min<int64_t>(blocking.threads, tasks()));
}

}  // namespace

Type sum_type(const Problem& p) { return p.compute == Compute::f64 ? Type::f64 : Type::f32; }

Blocking make_blocking(const Problem& given, const Processor& processor, int solution,
                       bool uniform_order) {
  Blocking blocking{.swapped = !given.d.column_major()};
  if (given.empty()) return blocking;
  if (!uniform_order &&
      gains_by_swapping(blocking.swapped ? transposed(given) : given, processor.lanes))
    blocking.swapped = !blocking.swapped;
  Problem p = blocking.swapped ? transposed(given) : given;
  p.k = std::max<int64_t>(p.k, 1);
  const Type type = sum_type(p);
  const int64_t size = size_of(type);
  blocking.path =
      solution == 3 ? Path::packed : path_for(p, processor, size, p.a.type == type, uniform_order);
  const auto holds_sums = [&](const Operand& operand) {
    return operand.type == type && (operand.column_major() || p.m == 1);
  };
  blocking.buffered =
      !holds_sums(p.d) || !holds_sums(p.c) || p.scale_a.present() || p.scale_b.present();
  const bool in_place_b = p.b.column_major() || blocking.path == Path::small;
  blocking.packs_b = p.b.type != type || !in_place_b;
  if (blocking.path == Path::small && (blocking.buffered || blocking.packs_b))
    blocking.path = Path::packed, blocking.packs_b |= !p.b.column_major();
  blocking.packs_a = blocking.path == Path::packed ||
                     (blocking.path == Path::small &&
                      (!p.a.column_major() || p.m % processor.lanes != 0 || p.grouped == Axis::m));

  blocking.vectors = static_cast<int>(
      std::min<int64_t>(ceil_div<int64_t>(p.m, processor.lanes), processor.most_vectors));
  if (blocking.path == Path::streamed && p.n > 6 && blocking.vectors == 4)
    blocking.vectors = dev("SV", 3);
  if (blocking.path == Path::packed)
    blocking.vectors = std::min<int>(blocking.vectors, dev("PV", 4));
  const int64_t height = int64_t{blocking.vectors} * processor.lanes;
  blocking.cols = p.n;
  if (blocking.path == Path::packed) {
    // Half of L2 holds the block of A, which is deeper the fewer rows there are.
    const int64_t elements =
        std::min(processor.l2_bytes * dev("L2P", 50) / 100, kMostPackedBytes) / size;
    int64_t depth = dev("KC", 2048) / size * (solution == 1 ? 1 : (solution == 2 ? 4 : 2)) / 2;
    if (!uniform_order && p.m <= height)
      depth = std::min<int64_t>(elements / height, dev("KS", 4096));
    blocking.depth = uniform_order ? depth : even_part(p.k, depth, 16);
    blocking.rows = even_part(
        p.m, std::min<int64_t>(elements / std::min(blocking.depth, p.k), dev("MC", 512)), height);
  } else if (blocking.path == Path::streamed) {
    blocking.depth = (p.n > 6 ? dev("SK", 16) : dev("SK1", 8)) *
                     (solution == 1 ? 1 : (solution == 2 ? 4 : 2)) / 2;
    blocking.rows = even_part(p.m, dev("SD", 256) * 1024 / size / p.n, height);
  } else {
    blocking.depth = blocking.path == Path::dots ? even_part(p.k, 8192, 16) : p.k;
    blocking.rows =
        blocking.path == Path::dots ? even_part(p.m, 4096, height) : round_up(p.m, height);
  }
  if (blocking.buffered)
    blocking.cols =
        even_part(p.n, kSumsBytes / size / blocking.rows, blocking.path == Path::packed ? 8 : 1);

  // A multiply-add for each element of A at least, which is what reading it costs.
  const double work = (p.flops() / 2 + 8.0 * static_cast<double>(p.m * p.k)) / processor.lanes;
  blocking.threads =
      static_cast<int>(std::clamp<double>(work / kWorkForAThread, 1, processor.threads));
  if (blocking.path == Path::small)
    blocking.threads = static_cast<int>(std::min<int64_t>(blocking.threads, p.batch));
  divide_for_threads(blocking, p, height);
  return blocking;
}

}  // namespace tg::cpu
