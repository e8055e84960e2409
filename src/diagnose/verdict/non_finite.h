// Explains a NaN or an Inf in a captured call that the library computed correctly.
#pragma once

#include "diagnose/files/capture_file.h"
#include "diagnose/verdict/verdict.h"

namespace tg::diagnose {

// Concludes `bad_input` or `overflow`, or `clean` if D is finite.
void explain_non_finite(const LoadedCapture& captured, Conclusion& conclusion);

// Restates what `run --ops` concluded, since only the program's PyTorch could replay an operator.
Conclusion explain_operator(const Finding& finding, const std::string& capture_path);

}  // namespace tg::diagnose
