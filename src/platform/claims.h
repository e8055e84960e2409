// Limits what all the processes of a run do together, such as printing or writing captures.
//
// A process claims a name by creating an empty file of that name in the run's folder. Only one
// process can do so, even across hosts, and it needs no lock.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tg {

class Claims {
 public:
  // Without a folder, or if it cannot be written, every claim succeeds.
  Claims() = default;
  explicit Claims(const std::string& run_folder) : folder_(run_folder + "/.claims") {}

  // Returns whether this is the run's first claim of the name.
  bool take(std::string_view name) const;
  bool is_taken(std::string_view name) const;
  bool is_any_taken(std::string_view prefix) const;
  void give_back(std::string_view name) const;
  // Returns when a claim was last taken or given back, since the Unix epoch.
  int64_t changed_ns() const;

  // Takes one of `most` numbered claims of the name, and returns its number.
  std::optional<int64_t> take_one_of(std::string_view name, int64_t most) const;
  void give_back(std::string_view name, int64_t number) const;

  // Gives back every claim whose name starts with `prefix`.
  void give_back_all(std::string_view prefix) const;

 private:
  std::vector<std::string> starting_with(std::string_view prefix) const;

  std::string folder_;
};

}  // namespace tg
