// From an intercepted call's arguments to a Call.
#pragma once

#include <cstring>
#include <memory>

#include "backends/cublas/cublaslt.h"
#include "intercept/frame.h"
#include "intercept/symbols.h"
#include "platform/library.h"
#include "runtime/call.h"

namespace tg {

// Reads a frame's words in order.
class Arguments {
 public:
  explicit Arguments(const truegemm_frame& frame) : frame_(frame) {}

  // The upper half of a word that holds a narrower argument is garbage.
  template <typename T>
  T next() {
    T value;
    std::memcpy(&value, &frame_.words[next_++], sizeof value);
    return value;
  }

  const double* real(int index) const { return &frame_.reals[index]; }

 private:
  const truegemm_frame& frame_;
  int next_ = 0;
};

// Knows one function of one library.
class Translator {
 public:
  virtual ~Translator() = default;

  // `invalid_argument` for a call that the library should reject, and `unsupported` for one that
  // it may well accept.
  virtual Result<Call> translate(Arguments arguments) const = 0;
  virtual Identity identity() const = 0;
  // A plan that runs the same library on other operands.
  virtual Prepared stand_in(const Problem& problem, const Limits& limits) const {
    return cublas::prepare(problem, limits);
  }
};

using MadeTranslator = Result<std::unique_ptr<Translator>>;

MadeTranslator blas_translator(const Symbol& symbol, const Library& library);
MadeTranslator cublas_translator(const Symbol& symbol, const Library& library);
MadeTranslator cublaslt_translator(const Symbol& symbol, const Library& library);

// The operand op(X) of rows x cols, or an error if `ld` is too small for it.
Result<Operand> checked_matrix(Type type, int64_t rows, int64_t cols, int64_t ld, bool row_major,
                               int64_t batch_stride = 0);

// Rejects negative sizes, and a null pointer that the call would have to follow.
Status check_call(const Gemm& gemm);

}  // namespace tg
