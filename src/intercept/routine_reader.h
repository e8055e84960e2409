// Reads a call of a BLAS or LAPACK routine by its row of core/routines.h.
#pragma once

#include "intercept/translate.h"

namespace tg {

// A shorter dot product takes less time than describing it would.
inline constexpr int64_t kShortestCheckedDot = 4096;

struct ReadCall {
  RoutineCall call;
  bool has_legal_order = true;  // CBLAS's first argument.
  bool is_query = false;        // LAPACK is only asked how much workspace it needs.
  // An option is one that only some libraries have, such as OpenBLAS's conjugate without transpose.
  bool has_extension = false;
};

// The symbol must not be batched. A function with a complex value is taken to return it in
// registers.
ReadCall read_routine_call(Arguments in, const Symbol& symbol, bool uses_int64);

// Returns `invalid_argument`, and sets Call::illegal_argument, if the call breaks the reference's
// rules.
Status check_arguments(const ReadCall& read, Call& call);

// The translator of every BLAS or LAPACK routine that is not described as a product.
MadeTranslator routine_translator(const Symbol& symbol, const Library& library);

}  // namespace tg
