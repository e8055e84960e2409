// The third product, on which every verdict rests.
//
// The reference is too slow for every element of a large product, so our f64 kernels screen them
// all, and the reference confirms those that they flag. A fault in the screen itself, as on a bad
// core, thus accuses nobody. Unlike audit(), it judges many results of one product cheaply, and
// says where their errors lie.
#pragma once

#include "core/error_model.h"
#include "core/status.h"
#include "diagnose/judge/assessment.h"

namespace tg::diagnose {

// Adds up an Assessment, element by element.
class Assessor {
 public:
  Assessor(int64_t batch, int64_t rows, int64_t cols);

  void add(const Position& at, const Number& got, const Number& expected, double bound, bool wrong);

  // Of the first few.
  const std::vector<Position>& wrong_places() const { return places_; }

  const WrongMap& map() const { return map_; }

  Assessment finish();

 private:
  Assessment sum_;
  WrongMap map_;
  std::vector<Position> places_;
};

class Judge {
 public:
  // The inputs must be in host memory, whatever the problem says, and must outlive it.
  static Result<Judge> of(const Gemm& gemm);

  // `gemm` has those inputs, but may differ in its D and in the arithmetic that it allows.
  Assessment assess(const Gemm& gemm, WrongMap* map = nullptr) const;

  // As the screen has it.
  ExactElement screened(const Gemm& gemm, const Position& at) const;

 private:
  Status screen(const Gemm& gemm, int64_t batch);

  // Row-major, for each member of the batch in turn.
  std::vector<double> sums_;  // With both parts, if they are complex.
  std::vector<double> products_;
  std::vector<double> row_sizes_;
  std::vector<double> col_sizes_;
};

}  // namespace tg::diagnose
