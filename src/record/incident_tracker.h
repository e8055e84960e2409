// Decides, as a process finds them, which of its findings make one incident.
//
// Repeats of a wrong result are one incident, and so are a NaN and all that it spreads to. The
// flow of data between calls cannot be seen. So a NaN in an input is put down to the newest
// incident, unless that has died out. An overflow had finite inputs, and so begins an incident of
// its own, unless the values were growing everywhere.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "record/history.h"

namespace tg {

// Returns a text that is the same for the findings of one stack, and does not change when `report`
// resolves their addresses.
std::string stack_key(const Finding& finding);
// Findings with the same key are one incident, in whichever process they are.
std::string incident_key(const Finding& finding);

class IncidentTracker {
 public:
  // Returns whether the finding repeats an earlier one.
  bool knows(const Finding& finding) const {
    return incident_by_key_.contains(incident_key(finding));
  }
  // Sets the finding's `incident`, and returns whether that is a new one. `problem` is the hash of
  // its call's ShapeKey.
  bool assign(Finding& finding, uint64_t problem, const History& history);
  // Adds the finding to an incident that the caller knows.
  void join(Finding& finding, uint64_t problem, uint64_t incident);
  void clear() { *this = {}; }

 private:
  // The newest incident that has left a NaN or an Inf in the program.
  struct Spread {
    uint64_t incident;
    uint64_t last_call;
    bool began_with_overflow;
    bool values_grew;
    std::set<uint64_t> problems;
  };

  bool has_spread_to(const Finding& finding, const History& history) const;

  std::map<std::string, uint64_t> incident_by_key_;
  std::optional<Spread> spread_;
};

}  // namespace tg
