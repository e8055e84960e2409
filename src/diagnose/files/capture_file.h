// Reads a capture, which holds a faulty call's description and all or part of its operands.
//
// The file is untrusted. Every size and type in it is validated, and its strings are only ever
// shown or compared.
#pragma once

#include <map>

#include "core/finding.h"
#include "core/status.h"
#include "diagnose/files/routine_capture.h"
#include "diagnose/judge/test_problem.h"

namespace tg::diagnose {

struct LoadedCapture {
  // Returns an element of a tensor, at a position in the original call. Outside the part that the
  // capture kept, that part repeats periodically. A tensor that is absent reads as zero.
  Number value(int tensor, const Position& at) const;

  // Returns whether the capture kept all of the call.
  bool whole() const;

  Finding finding;  // For an operator, it is the only field that is set.
  // It is set for a routine that is not a product, and the next three fields then are not.
  std::optional<CapturedRoutine> routine;
  Problem called;  // The original call, with the program's sizes and layouts.
  // The part that the capture kept, row-major and unpadded, with the faulty D. Its C is empty if
  // the call overwrote C.
  TestProblem kept;
  Position first;  // The position in the call's D at which the kept part starts.

  // These describe the process that made the call.
  std::string cpu;
  std::vector<std::string> libraries;  // Paths, in the order in which they were loaded.
  std::map<std::string, std::string> variables;
};

Result<LoadedCapture> parse_capture(std::string_view bytes);
Result<LoadedCapture> read_capture(const std::string& path);

}  // namespace tg::diagnose
