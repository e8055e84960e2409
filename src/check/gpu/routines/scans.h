// The passes over a call's arrays, which find NaNs and Infs, and copy and hash the inputs.
#pragma once

#include "check/gpu/routines/elements.h"

namespace tg::routines {

TG_DEVICE inline bool has_failed(const Params& params, int64_t member) {
  return params.statuses != nullptr && params.statuses[member] != 0;
}

template <typename Tasks>
class Scanner {
 public:
  TG_DEVICE Scanner(const Params& params, Tasks& tasks)
      : params_(params), findings_(*params.findings), tasks_(tasks) {}

  // Before the call, it reads every input. After it, it only hashes those that must not change.
  TG_STEP void read_inputs() {
    for (int index = 0; index < params_.input_count; ++index) {
      const Input& input = params_.inputs[index];
      if (params_.before || !input.is_overwritten) read_input(input);
    }
  }

  TG_STEP void read_output() {
    Judgement& judgement = findings_.judgement;
    const TensorView& output = params_.outputs[0];
    const Slices slices = slices_of(output);
    tasks_.by_threads(slices.count(), [&](int64_t index) {
      const Position start = slices.start(index);
      if (has_failed(params_, start.batch)) return set_bits(judgement.failed, 1);
      uint32_t largest = 0;
      slices.for_each(start,
                      [&](int64_t /*col*/, const Number& value) { include(largest, value); });
      raise_to(judgement.largest, largest);
      if (largest >= kInfiniteMagnitude)
        largest = count_non_finite(output, start, judgement.non_finite);
      raise_to(judgement.largest_finite, largest);
    });
  }

 private:
  // A slice lies in a row, so a tall matrix is transposed.
  TG_DEVICE static bool is_turned(const TensorView& view) { return view.rows > view.cols; }
  TG_DEVICE Slices slices_of(const TensorView& view) const {
    return {turned(view, is_turned(view)), {0, params_.batch}, true};
  }
  TG_DEVICE static Position position(const TensorView& view, const Position& start, int64_t col) {
    return is_turned(view) ? Position{start.batch, col, start.row}
                           : Position{start.batch, start.row, col};
  }

  TG_DEVICE static void include(uint32_t& largest, const Number& value) {
    const uint32_t own = std::max(magnitude_bits(value.re), magnitude_bits(value.im));
    largest = std::max(largest, own);
  }

  // Reads a slice again. Returns the largest magnitude_bits() of its finite elements.
  TG_STEP uint32_t count_non_finite(const TensorView& view, const Position& start,
                                    NonFiniteCounts& counts) const {
    NonFiniteCounts own{};
    uint32_t largest = 0;
    slices_of(view).for_each(start, [&](int64_t col, const Number& value) {
      if (is_finite(value)) return include(largest, value);
      const Position at = position(view, start, col);
      const NonFinite kind = class_of(value);
      if (own.count[kind]++ == 0)
        own.inverted_first[kind] = ~((at.batch * view.rows + at.row) * view.cols + at.col);
    });
    for (int kind = 0; kind < kNonFiniteClasses; ++kind) {
      if (own.count[kind] > 0) add_to(counts.count[kind], own.count[kind]);
      raise_to(counts.inverted_first[kind], own.inverted_first[kind]);
    }
    return largest;
  }

  TG_STEP void read_input(const Input& input) {
    const TensorView& view = input.view;
    const Slices slices = slices_of(view);
    tasks_.by_threads(slices.count(), [&](int64_t index) {
      if (value_of(input.scale, findings_).zero()) return;
      const Position start = slices.start(index);
      const Type type = view.layout.type;
      const bool hashes = !input.is_overwritten;
      void* const copy = params_.verified.contains(start.batch) ? input.copy : nullptr;
      const int64_t first = (start.batch - params_.verified.begin) * view.rows * view.cols +
                            start.row * (is_turned(view) ? view.rows : 1);
      const int64_t step = is_turned(view) ? 1 : view.rows;
      uint32_t largest = 0;
      uint32_t classes = 0;
      unsigned long long digest = 0;
      slices.for_each(start, [&](int64_t col, const Number& value) {
        include(largest, value);
        classes |= non_finite_classes(value);
        if (hashes) digest = digest * kMixer + hash(value);
        if (copy != nullptr) store_copy(type, copy, first + col * step, value);
      });
      if (hashes)
        add_digest(params_.before ? findings_.digest : findings_.judgement.digest,
                   random_bits(digest, index));
      if (!params_.before || is_integer(type)) return;
      NonFiniteInputs& found = findings_.inputs;
      raise_to(findings_.largest_input, largest);
      if (input.origin != Origin::c)
        return set_bits(input.origin == Origin::a ? found.a : found.b, classes);
      set_bits(found.c, classes);
      if (classes != 0) count_non_finite(view, start, findings_.in_c);
    });
  }

  // Each word is folded, because a product by itself would let two changes of sign cancel.
  TG_DEVICE static unsigned long long hash(const Number& value) {
    unsigned long long parts[2];
    memcpy(parts, &value, sizeof parts);
    return (parts[0] ^ parts[0] >> 32) + 3 * (parts[1] ^ parts[1] >> 32);
  }

  TG_DEVICE static void add_digest(unsigned long long& total, unsigned long long own) {
    const auto merge = [](unsigned long long& sum, unsigned long long other) { sum += other; };
    if (merge_in_warp(&total, own, merge)) add_to(total, own);
  }

  // Unlike store_number(), it has code for only the four types that a copy can have.
  TG_DEVICE static void store_copy(Type type, void* data, int64_t index, const Number& value) {
    if (type == Type::f32) static_cast<float*>(data)[index] = static_cast<float>(value.re);
    if (type == Type::f64) static_cast<double*>(data)[index] = value.re;
    if (type == Type::c64) static_cast<Complex<float>*>(data)[index] = value.as<float>();
    if (type == Type::c128) static_cast<Number*>(data)[index] = value;
  }

  static constexpr unsigned long long kMixer = 0x9e3779b97f4a7c15U;

  const Params& params_;
  Findings& findings_;
  Tasks& tasks_;
};

}  // namespace tg::routines
