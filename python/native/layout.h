// Turns strided arrays into the C API's problems, without copying them. It knows nothing of Python,
// and throws std::invalid_argument with a message for the user.
#pragma once

#include <truegemm/truegemm.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace tg::python {

struct Axis {
  int64_t size;
  int64_t stride;  // In elements.
};

struct Array {
  char* data;
  truegemm_type type;
  int64_t element_bytes;
  std::vector<Axis> axes;
};

// The shapes agree, as numpy.matmul has it, and the bias broadcasts to d.
struct Arrays {
  Array a, b, d;
  std::optional<Array> bias;
};

void require_separate_output(const Arrays& arrays);

// A broadcast product as strided batches: one, unless its batch axes have no common stride.
class Batches {
 public:
  // With `may_stack`, matrices that share their B become one tall matrix, which is faster.
  Batches(Arrays arrays, bool may_stack);

  // With its sizes, layouts and bias.
  const truegemm_problem& problem() const { return problem_; }

  int64_t count() const;
  // With its pointers. Unless they were stacked, the batches' members come in D's order.
  truegemm_arguments arguments(int64_t index) const;

 private:
  enum Operand { kA, kB, kD, kBias, kOperands };
  struct SharedAxis {
    int64_t size;
    std::array<int64_t, kOperands> strides;

    bool continues(const SharedAxis& inner) const;
  };

  void merge_batch_axes();
  void stack_rows();
  void describe();

  std::array<Array, kOperands> operands_{};
  bool has_bias_;
  std::vector<SharedAxis> loops_;  // Outermost first.
  truegemm_problem problem_ = truegemm_default_problem();
};

}  // namespace tg::python
