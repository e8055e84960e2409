// The findings that the user expects, and wants only counted. docs/testing.md describes the file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "record/report.h"

namespace tg {

class Suppressions {
 public:
  static constexpr size_t kLargestFile = 16 * kMiB;

  static Result<Suppressions> parse(std::string_view contents);
  // An empty path gives no rules.
  static Result<Suppressions> read(const std::string& path);

  // Returns a file with a rule for each of the report's listed findings. A source file under
  // `folder` is named relative to it.
  static std::string file_for(const Report& report, const std::string& folder);

  bool matches(const Finding& finding) const;
  // Takes the findings that match out of the report, and counts them as suppressed.
  void apply(Report& report) const;

 private:
  // An empty field, or a line of 0, matches anything.
  struct Rule {
    std::string kind;
    std::string routine;
    std::string operator_name;
    std::string file;
    int64_t line = 0;

    bool matches(const Finding& finding) const;
    bool matches_place(const Frame& frame) const;
  };

  std::vector<Rule> rules_;
};

}  // namespace tg
