// Why a captured call gave a NaN or an Inf, when its library computed rightly.
#pragma once

#include "diagnose/files/capture_file.h"
#include "diagnose/verdict/verdict.h"

namespace tg::diagnose {

// Concludes `bad_input` or `overflow`, or `clean` if D is finite.
void explain_non_finite(const Captured& captured, Conclusion& conclusion);

}  // namespace tg::diagnose
