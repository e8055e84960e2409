// The part of doctor's sweep that tries every routine, in every type and in many forms.
//
// A faulty kernel is often wrong for only one transpose, or only when one size is tiny. Such a
// fault shows at the first call, so each of the many steps is run just once.
#pragma once

#include "diagnose/trial/trial_runner.h"
#include "diagnose/verdict/verdict.h"
#include "intercept/symbols.h"

namespace tg::diagnose {

// Returns the routine's calls for all choices of its options, in a fixed but shuffled order.
std::vector<RoutineCall> forms_of(Routine routine, Type type);

// Returns a step for each form of a cuBLAS or cuSOLVER function, or none if it lacks the type.
std::vector<Step> gpu_steps_for(const Symbol& symbol, Type type, const Sizes& sizes);

// Adds cells to the conclusion's sweep: one for each routine's steps that were right, and one for
// the first of its steps that failed.
void survey_routines(TrialRunner& runner, double seconds, Conclusion& conclusion,
                     std::optional<Routine> left_out = std::nullopt);

}  // namespace tg::diagnose
