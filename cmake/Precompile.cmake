# Most of a source file's compile time goes into these headers, so they are compiled once for each
# target. No source may rely on that: scripts/lint reads each one without them.
function(truegemm_precompile target)
  target_precompile_headers(
    ${target} PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <functional> <map> <memory>
    <mutex> <optional> <set> <span> <string> <thread> <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()
