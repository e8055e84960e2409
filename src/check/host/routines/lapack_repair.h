// Our own implementations of LAPACK's routines. They are the textbook algorithms in f64, so
// they share no code with a library, and are far slower than one.
#pragma once

#include "check/host/routines/claims.h"

namespace tg {

// Overwrites the call's outputs. Returns false, and changes nothing, if we have no implementation
// of the routine, or if ours finds the matrix singular or indefinite. No input may be lost.
bool compute_again(const CallFactors& arrays);

// The part of compute_again() for QR, least squares, Hermitian eigenproblems and the SVD.
bool decompose_again(const CallFactors& arrays);

// Returns the largest magnitude that solving with these factors makes of a random vector of ones
// and minus ones, at any stage.
double growth_of_solve(const Chain& factors);

}  // namespace tg
