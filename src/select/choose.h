// Chooses a plan for a problem by rules, with no measuring and no memory of earlier choices.
//
// Each rule enumerates the backends that it speaks for, and filters the plans that they prepare.
// The candidates are ranked by the order of the rules, and within a rule by their predicted time.
// A rule knows a backend only by its BackendTraits.
//
// tuning.h puts saved measurements on top of these rules, and router.h remembers the result.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backends/backend.h"
#include "select/host_library.h"

namespace tg {

struct ProblemClass;

// Prepares a plan that runs the program's own library on other operands, so that it can be timed.
using LibraryPlanner = std::function<Prepared(const Problem&, const Limits&)>;

struct SelectionRequest {
  const Problem& problem;
  const Limits& limits;
  // Whether the call was intercepted, and so can be left to the program's own library.
  bool can_forward = false;
  const LibraryPlanner* library = nullptr;    // Null if the program's library cannot be timed.
  bool may_measure = true;                    // False while a graph is being captured.
  const HostLibrary* host_library = nullptr;  // Set for an intercepted BLAS call.
  const Operands* operands = nullptr;         // Those of that call. A calibration reads A and B.
};

// A default Choice leaves the call to the program's own library.
struct Choice {
  // Tuning files call the program's library by this name.
  static constexpr std::string_view kLibraryName = "native";

  const Backend* backend = nullptr;
  std::shared_ptr<const Plan> plan;
  int solution = -1;  // -1 is the backend's own choice.
  std::string why;
  // The solution was fixed by the caller, or by a tuning result for exactly this problem.
  bool pinned = false;
  bool named = false;  // The caller asked for this backend.
  bool tuned = false;  // It comes from the tuning file.
  // If set, the class's contest says for each call whether `plan` or the library runs it.
  ProblemClass* problem_class = nullptr;
  // If set, the times of real launches on a GPU decide between this plan and the library. It is
  // `plan`, if the rules expect it to win.
  std::shared_ptr<const Plan> challenger;
  // What each call on a GPU is expected to save against the program's library, if that is known.
  std::optional<double> predicted_saving_ns;

  std::string_view backend_name() const {
    return backend != nullptr ? backend->name : kLibraryName;
  }
  // Returns the backend's name if the adaptive mode must stay with it, and otherwise nothing.
  std::string_view only_backend() const { return pinned || named ? backend_name() : ""; }
};

// It cannot fail for a request that can be forwarded.
Result<Choice> choose_by_rules(const SelectionRequest& request);

// Returns the plan of ours that competes with the program's BLAS, if there is one.
std::optional<Choice> challenger_on_host(const Problem& problem, const Limits& limits);

// The same for the library on a GPU. There is none where the rules are sure of the winner.
std::optional<Choice> challenger_on_gpu(const Problem& problem, const Limits& limits);

// Prepares the backend of that name. With an empty name, the rules choose among all the backends.
Result<Choice> choose(const Problem& problem, const Limits& limits, std::string_view name);

// Returns each of the backend's solutions that can run the problem, the fastest first.
std::vector<Choice> solutions_of(const Backend& backend, const Problem& problem,
                                 const Limits& limits);
// The same for every backend, in the order of the backends' table.
std::vector<Choice> solutions_for(const Problem& problem, const Limits& limits);

// Returns whether any rule can take a call on this GPU away from the program's library.
bool can_route_on(const DeviceProperties& gpu);

// Returns whether a call that adds C should stay with the program's library, although the choice
// wins without C. A choice is made once for a problem, and beta changes from call to call.
bool loses_with_c(const Choice& choice, const Problem& problem, const Limits& limits);

}  // namespace tg
