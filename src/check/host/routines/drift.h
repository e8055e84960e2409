// Recognises the data whose rounding errors can all have one sign, and so add up instead of
// cancelling.
#pragma once

#include "check/host/routines/equation.h"

namespace tg {

// Returns whether many elements have the magnitude of the one above them, or of the one to their
// left. Equal terms round alike.
bool repeats_itself(const TensorView& matrix);

// Returns whether a row or a column of some factor has many elements that are tiny beside the rest.
// A sum can lose all the terms that such elements make.
bool has_tiny_terms(const Equation& equation);

}  // namespace tg
