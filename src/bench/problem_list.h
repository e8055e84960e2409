// Reads a list of problems in any of the formats in docs/formats.md, in one pass over its lines.
#pragma once

#include <map>
#include <set>
#include <unordered_set>

#include "bench/shapes_file.h"

namespace tg::bench {

struct ProblemList {
  std::vector<Case> cases;
  std::vector<std::string> warnings;  // Each names its file and line.
};

class ProblemListReader {
 public:
  static constexpr size_t kMostProblems = 100'000;

  explicit ProblemListReader(std::string file_name) : file_name_(std::move(file_name)) {}

  Status read(const TextLine& line);
  Result<ProblemList> finish();

 private:
  // The result of reading the file in one way: as a tool's log, or as a table of shapes.
  struct Reading {
    std::vector<Case> cases;
    // Maps a message to the first line that caused it, and to the number of such lines.
    std::map<std::string, std::pair<int64_t, int64_t>> warnings;
    int64_t other_warnings = 0;

    void warn(int64_t line, const std::string& message);
  };

  void read_tool_line(const TextLine& line);
  void read_shapes_line(const TextLine& line);
  void add_from_tool(const Case& found, bool is_summary);
  std::vector<std::string> warnings_of(const Reading& reading) const;

  std::string file_name_;
  std::string continued_;  // The lines so far of a command that goes on in the next.
  int64_t continued_from_ = 0;
  Reading of_tools_;
  std::set<Case> known_;
  std::set<Case> known_products_;  // The same, without what a profile's line lacks.
  // Hashes of the lines that were read without a warning. A log repeats most of its lines.
  std::unordered_set<size_t> known_lines_;
  Reading of_shapes_;
  ShapesReader shapes_;
  Status shapes_status_;
};

Result<ProblemList> parse_problem_list(std::string_view contents, const std::string& file_name);

}  // namespace tg::bench
