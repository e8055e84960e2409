# Much of a source file's compile time goes into these headers, so they are compiled once for each
# target. No source may rely on that: scripts/lint reads each one without them. The project's own
# headers are left out, because their names would clash with those that a source keeps to itself.
function(truegemm_precompile target)
  target_precompile_headers(
    ${target} PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <deque> <filesystem>
    <functional> <map> <memory> <mutex> <optional> <set> <span> <string> <thread> <unordered_map>
    <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()
