// Calls a library's routine, with arrays of its own, by the routine's row of core/routines.h.
#pragma once

#include "backends/blas/find_library.h"
#include "core/routines.h"
#include "intercept/frame.h"

namespace tg::diagnose {

class RoutineCaller {
 public:
  // `call` has no data. Fails if the library lacks the routine.
  static Result<std::unique_ptr<RoutineCaller>> of(const blas::FoundLibrary& found,
                                                   RoutineCall call);

  // Without a function, it only holds the arrays.
  RoutineCaller(const RoutineCall& call, void* function);
  RoutineCaller(const RoutineCaller&) = delete;
  RoutineCaller& operator=(const RoutineCaller&) = delete;

  const RoutineCall& call() const { return call_; }
  // All the arrays lie in this block. It starts as NaN, so an output that is never written shows.
  std::span<char> memory() { return memory_; }

  void run();

 private:
  static constexpr size_t kWords = std::extent_v<decltype(truegemm_frame::words)>;

  void allocate_arrays();
  void pass(uint64_t word) { frame_.words[words_++] = word; }
  void pass_address(const void* address) { pass(reinterpret_cast<uintptr_t>(address)); }
  void pass_integer(int64_t value);
  void pass_scalar(Type type, const Number& value);
  void pass_argument(const Parameter& parameter);

  RoutineCall call_;
  truegemm_frame frame_;
  int words_ = 0;
  int reals_ = 0;
  // These two hold the arguments that are passed by address.
  std::array<int64_t, kWords> integers_{};
  std::array<Number, kWords> scalars_{};
  std::vector<std::unique_ptr<char[]>> workspaces_;
  std::vector<char> memory_;
};

}  // namespace tg::diagnose
