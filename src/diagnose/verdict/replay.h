// `diagnose`: a capture, judged and then replayed.
#pragma once

#include "diagnose/files/capture_file.h"
#include "diagnose/trial/installed.h"
#include "diagnose/verdict/verdict.h"

namespace tg::diagnose {

// The captured call in its own layout, at its own size unless that is too large to judge.
Step step_for(const Captured& captured);

// `path` is the capture's. It fails only if what was chosen cannot be loaded.
Result<Conclusion> diagnose_capture(Lab& lab, const Captured& captured, const std::string& path,
                                    const LibraryOptions& options, double seconds);

}  // namespace tg::diagnose
