// Computes the outputs of the suspect members again, by the textbook algorithms.
//
// Each operation is done in f64 and stored in the call's type. It takes a few steps for each row of
// a triangle, so it is far slower than a library.
#pragma once

#include "check/gpu/routines/sides.h"

namespace tg::routines {

template <typename Tasks>
class Repairer {
 public:
  TG_DEVICE Repairer(const Params& params, Tasks& tasks)
      : params_(params),
        equation_(params.equation),
        term_(params.equation.outputs),
        tasks_(tasks) {}

  TG_STEP void run() {
    const Form form = equation_.form;
    if (form == Form::lu) {
      output_ = &params_.outputs[0];
    } else {
      output_ = &term_.factors[form == Form::cholesky ? 0 : term_.count - 1].matrix;
    }
    store_input_side();
    if (form == Form::lu || form == Form::cholesky) return factorise();
    for (int index = 0; index + 1 < term_.count; ++index) {
      const Factor& factor = term_.factors[index];
      factor.kind == Factor::Kind::matrix ? substitute(factor.matrix) : undo_permutation(factor);
    }
  }

 private:
  // Calls visit(position) for each element of a block of each suspect member.
  template <typename Visit>
  TG_DEVICE void for_block(const Range& rows, const Range& cols, Visit visit) {
    const int64_t area = rows.size() * cols.size();
    tasks_.by_threads(params_.verified.size() * area, [&](int64_t index) {
      const int64_t member = index / area;
      if (params_.members[member].is_suspect == 0) return;
      visit(Position{params_.verified.begin + member, rows.begin + index % rows.size(),
                     cols.begin + index % area / rows.size()});
    });
  }

  TG_DEVICE Range all_rows() const { return {0, equation_.rows}; }
  TG_DEVICE Range all_cols() const { return {0, equation_.cols}; }
  TG_DEVICE Number get(const Position& at) const { return element(*output_, at); }
  TG_DEVICE void set(const Position& at, const Number& value) const {
    set_element(*output_, at, value);
  }
  TG_DEVICE void swap_rows(const Position& at, int64_t other_row) const {
    const Position other{at.batch, other_row, at.col};
    const Number value = get(at);
    set(at, get(other));
    set(other, value);
  }

  TG_STEP Number input_side_at(const Position& at) const {
    Number sum;
    for (int index = 0; index < equation_.terms; ++index) {
      const Term& term = equation_.inputs[index];
      const Number scale = value_of(term.scale, *params_.findings);
      if (scale.zero()) continue;
      const TensorView& left = term.factors[0].matrix;
      Number product = term.count == 1 ? element(left, at) : Number();
      for (int64_t i = 0; term.count == 2 && i < left.cols; ++i) {
        if (left.layout.triangular != Triangular::no && !left.layout.stores(at.row, i)) continue;
        product = product + element(left, {at.batch, at.row, i}) *
                                element(term.factors[1].matrix, {at.batch, i, at.col});
      }
      sum = sum + scale * product;
    }
    return sum;
  }

  TG_STEP void store_input_side() {
    // The check has just summed a single element, with far more than one thread.
    const bool is_known = equation_.rows * equation_.cols * params_.batch == 1;
    for_block(all_rows(), all_cols(), [&](const Position& at) {
      if (output_->layout.stores(at.row, at.col))
        set(at, is_known ? total(params_.sums[0]) : input_side_at(at));
    });
  }

  TG_STEP void undo_permutation(const Factor& factor) {
    const TensorView& pivots = factor.matrix;
    for_block({0, 1}, all_cols(), [&](const Position& at) {
      for (int64_t i = 0; i < pivots.rows; ++i) {
        const int64_t step = factor.kind == Factor::Kind::permutation ? i : pivots.rows - 1 - i;
        swap_rows({at.batch, step, at.col}, pivot_at(pivots, at.batch, step, equation_.rows));
      }
    });
  }

  // Each row is divided by its diagonal element only at the end, which saves a step for each.
  TG_STEP void substitute(const TensorView& triangle) {
    const int64_t order = equation_.rows;
    const bool lower = triangle.layout.fill == Fill::lower;
    const auto solution = [&](const Position& at) {
      return quotient(get(at), element(triangle, {at.batch, at.row, at.row}));
    };
    for (int64_t done = 0; done + 1 < order; ++done) {
      const int64_t step = lower ? done : order - 1 - done;
      for_block(lower ? Range{step + 1, order} : Range{0, step}, all_cols(),
                [&](const Position& at) {
                  set(at, get(at) - element(triangle, {at.batch, at.row, step}) *
                                        solution({at.batch, step, at.col}));
                });
    }
    for_block(all_rows(), all_cols(), [&](const Position& at) { set(at, solution(at)); });
  }

  TG_STEP void swap_in_pivot(int64_t step) {
    const auto best = [&](const Position& at) -> unsigned long long& {
      return params_.members[at.batch - params_.verified.begin].pivot;
    };
    const TensorView& pivots = params_.outputs[1];
    for_block({step, equation_.rows}, {step, step + 1}, [&](const Position& at) {
      raise_to(best(at), bits_of(get(at).size()) >> 32 << 32 | static_cast<uint32_t>(~at.row));
    });
    for_block({step, step + 1}, {0, 1}, [&](const Position& at) {
      set_element(pivots, at, {static_cast<double>(static_cast<uint32_t>(~best(at))) + 1});
      best(at) = 0;
    });
    for_block({step, step + 1}, all_cols(), [&](const Position& at) {
      swap_rows(at, pivot_at(pivots, at.batch, step, equation_.rows));
    });
  }

  // Gaussian elimination. For Cholesky, the output is L, and its diagonal is squared until the end.
  TG_STEP void factorise() {
    const bool is_lu = equation_.form == Form::lu;
    const int64_t steps = equation_.rows < equation_.cols ? equation_.rows : equation_.cols;
    const auto divisor = [&](int64_t member, int64_t step) {
      const Number diagonal = get({member, step, step});
      return is_lu ? diagonal : Number{sqrt(diagonal.re)};
    };
    for (int64_t step = 0; step < steps; ++step) {
      if (params_.output_count > 1) swap_in_pivot(step);
      const Range below{step + 1, equation_.rows};
      for_block(below, {step, step + 1},
                [&](const Position& at) { set(at, quotient(get(at), divisor(at.batch, step))); });
      for_block(below, {step + 1, equation_.cols}, [&](const Position& at) {
        if (!output_->layout.stores(at.row, at.col)) return;
        const Number right =
            is_lu ? get({at.batch, step, at.col}) : conjugate(get({at.batch, at.col, step}));
        set(at, get(at) - get({at.batch, at.row, step}) * right);
      });
    }
    if (is_lu) return;
    for_block(all_rows(), {0, 1}, [&](const Position& at) {
      set({at.batch, at.row, at.row}, divisor(at.batch, at.row));
    });
  }

  const Params& params_;
  const Equation& equation_;
  const Term& term_;
  Tasks& tasks_;
  const TensorView* output_ = nullptr;
};

}  // namespace tg::routines
