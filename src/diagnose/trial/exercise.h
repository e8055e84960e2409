// One caller's work in a trial: a call that can be made again and again, and judged.
#pragma once

#include <functional>
#include <optional>

#include "backends/blas/find_library.h"
#include "diagnose/judge/judge.h"
#include "diagnose/trial/trial.h"

namespace tg::diagnose {

class Exercise {
 public:
  virtual ~Exercise() = default;

  // Restores what the call overwrites.
  virtual Status reset() = 0;
  // Returns when the output is on the host.
  virtual Status run() = 0;
  virtual std::string_view output() const = 0;
  virtual Result<Assessment> assess() = 0;
};

using MadeExercise = Result<std::unique_ptr<Exercise>>;

// A specimen that no library gets to touch. Its judge is made only if some output is new.
struct Question {
  Specimen specimen;
  std::optional<Judge> judge;
};

using MakePlan = std::function<Prepared(const Problem&, const Limits&)>;

// Runs on copies of `operands`, on the host or the current GPU. Their product is the question's.
MadeExercise product_exercise(const Specimen& operands, Question& question,
                              const MakePlan& make_plan, bool repair);

// LAPACK's gesv or potrf on a random matrix, judged by its residual. A library's own
// factorisations never pass through the GEMM that it exports.
MadeExercise factorisation_exercise(const blas::Found& found, const Step& step);

}  // namespace tg::diagnose
