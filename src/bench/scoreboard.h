// A benchmark's results as a table, CSV or JSON. Ratios are speeds, against the first entrant.
#pragma once

#include <set>

#include "bench/case.h"
#include "bench/contest.h"

namespace tg::bench {

class Scoreboard {
 public:
  enum class Form : uint8_t { table, csv, json };

  Scoreboard(std::vector<Entrant> entrants, Form form)
      : entrants_(std::move(entrants)), form_(form) {}

  // Each returns lines to print, without a last newline.
  std::string heading(const Machine& machine) const;
  std::string add(const Case& timed, const Problem& problem, const std::vector<Score>& scores);
  std::string footing() const;

  bool any_wrong() const { return any_wrong_; }

 private:
  struct Group {
    std::string name;
    size_t cases = 0;
    std::vector<std::vector<double>> ratios;  // For each entrant.
  };

  std::string rows(const Case& timed, const Problem& problem, const std::vector<Score>& scores);
  Group& group_named(const std::string& name);

  std::vector<Entrant> entrants_;
  Form form_;
  size_t rows_ = 0;
  bool any_wrong_ = false;
  std::vector<Group> groups_;
  std::set<std::string> notes_;
};

}  // namespace tg::bench
