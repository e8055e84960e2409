// A capture, read back. It may come from a stranger, so every size and type in it is checked, and
// its texts are only ever shown or compared.
#pragma once

#include <map>

#include "core/finding.h"
#include "core/status.h"
#include "diagnose/judge/specimen.h"

namespace tg::diagnose {

struct Captured {
  // The kept part, repeated as far as it takes, and each element where the call had it.
  Number value(int tensor, const Position& at) const;

  bool whole() const;

  Finding finding;
  Problem called;  // With the program's sizes and layouts.
  Specimen kept;   // Row-major and unpadded, with the bad D. A C that was lost is empty.
  Position first;  // Of the kept part, in the call's D.

  std::string cpu;
  std::vector<std::string> libraries;  // In the order of their loading.
  std::map<std::string, std::string> variables;
};

Result<Captured> parse_capture(std::string_view bytes);
Result<Captured> read_capture(const std::string& path);

}  // namespace tg::diagnose
