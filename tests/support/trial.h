// One problem with guarded operands, on the host or a GPU.
//
// The data are small integers and the scalars powers of two, so that every order of summation gives
// the same bits and no tolerance is needed. Padding and the output start as NaN, and each buffer
// ends with its last element, where a sanitizer can see an overrun.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "measure/machine.h"
#include "support/checked.h"

namespace tg::testing {

struct Storage {
  Type type = Type::f32;
  bool row_major = false;
  int padding = 0;      // Added to the leading dimension.
  int offset = 0;       // Elements before the first.
  bool aligned = true;  // Rounds the leading dimension up to 16 bytes, before the padding.
  bool shared = false;  // One matrix for the whole batch.
  bool conjugate = false;
};

struct Spec {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t batch = 1;
  Storage a, b, d;
  double alpha = 1;
  double beta = 0;
  bool in_place = false;
  bool device_scalars = false;
  Operand bias, scale_a, scale_b;
  Activation activation = Activation::none;
  Compute compute = Compute::f32;
  uint64_t seed = 0;
  bool indirect = false;
  Axis grouped = Axis::none;
  std::vector<int32_t> group_ends;
  double imaginary = 0;    // Of alpha and beta, where they are not 0, for complex types.
  Fill fill = Fill::full;  // Then it is a rank update: B is A turned round.
  bool hermitian = false;

  // All three of one type.
  static Spec of(Type type, int64_t m, int64_t n, int64_t k);
  std::string describe() const;
};

// Seeded choices.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int roll(int least, int most) { return least + static_cast<int>(engine_() % (most - least + 1)); }
  bool one_in(int count) { return roll(1, count) == 1; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[roll(0, static_cast<int>(choices.size()) - 1)];
  }

  // Layouts, padding, offsets, a batch, scalars, a bias and ReLU, on top of the spec's types and
  // sizes.
  Spec vary(Spec spec);

  // Turns the batch into arrays of pointers, or into groups, some of them empty.
  Spec scatter(Spec spec);

  // A spec of any type that the checks know, with scales, groups, arrays of pointers or a triangle.
  Spec anything(int largest_side);

  // An element of D, often on an edge.
  Position position_in(const Spec& spec);
  // One that its triangle and its groups hold, unless it falls behind the last group.
  std::optional<Position> stored_position_in(const Spec& spec);

 private:
  std::mt19937_64 engine_;
};

measure::Machine& host();

class Trial {
 public:
  Trial(measure::Machine& machine, const Spec& spec);

  const Gemm& gemm() const { return gemm_; }

  // Overwrites one element of the operand that `data` points to.
  void plant(const Operand& operand, const void* data, const Position& at, double value);

  // Restores D, runs, and returns D's whole buffer.
  std::vector<char> result_of(const std::function<Status()>& run);

  // Whether `run` leaves D as the reference backend does, padding included.
  ::testing::AssertionResult matches_reference(const std::function<Status()>& run);
  ::testing::AssertionResult matches_reference(const Plan& plan, size_t workspace_bytes);

 private:
  void* upload(const std::vector<char>& bytes);
  const void* provide(const Operand& operand, int64_t rows, int64_t cols, int offset,
                      bool powers_of_two);

  // For an indirect operand, pointers to the matrices at `data`, last first.
  void* point_to(Operand& operand, const void* data);

  measure::Machine& machine_;
  Spec spec_;
  Gemm gemm_;
  std::vector<measure::Buffer> buffers_;
  std::vector<char> first_d_;
  void* d_buffer_ = nullptr;
  std::vector<char> expected_;
};

}  // namespace tg::testing
