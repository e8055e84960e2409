// What an entrance tells the pipeline about a call, and what the pipeline keeps of it.
#pragma once

#include <cfenv>
#include <memory>

#include "core/finding.h"
#include "core/operation.h"
#include "platform/labels.h"
#include "platform/python_stack.h"
#include "select/choose.h"

namespace tg {

struct GpuContext;
namespace adapt {
class Adapter;
}

struct SamplingDecision {
  uint64_t number;  // Calls count from 1 in each process. Tensor scans have a count of their own.
  CheckLevel level;
  Coverage if_unchecked = Coverage::checks_off;  // What the call counts as when its level is `off`.
  // Whether sampling picked the call. It may have done so for a call that then cannot be checked.
  bool selected = level != CheckLevel::off;
};

// What sampling needs to know of an intercepted call. It can be read in a few nanoseconds.
struct CallSummary {
  ShapeKey key;
  Algorithm algorithm;
  Stream stream = nullptr;
};

// A choice that a caller of the C API made before the call, when it created its plan.
struct PreparedChoice {
  Choice choice;
  Limits limits;                      // The choice was made under these.
  adapt::Adapter* adapter = nullptr;  // Null unless the plan may adapt to the free SMs.
};

struct Call {
  const char* routine = "";  // A string literal.
  Operation operation;
  LaunchContext launch;
  const void* caller = nullptr;  // The return address.
  GpuContext* gpu = nullptr;     // Null on the host, and where nothing needs the GPU's context.
  // The plan that runs the call, unless selection finds a better one.
  const std::shared_ptr<const Plan>* default_plan = nullptr;

  // The C API sets these.
  const PreparedChoice* prepared = nullptr;
  std::optional<CheckLevel> checks;  // If it is absent, the settings and sampling decide.
  std::string_view layer;            // The layer that a scanned tensor came from.

  // The interception sets these.
  Algorithm algorithm;  // The one that the program asked its library for.
  int sm_count_target = 0;
  int rounding = FE_TONEAREST;    // The program's rounding mode.
  bool routable = true;           // Whether --fast may send it to another backend.
  bool one_of_several = false;    // The library runs it with others, so it has no time of its own.
  bool state_is_guarded = false;  // The entrance already holds a ProgramStateGuard.
  const LibraryPlanner* library_planner = nullptr;
  const HostLibrary* host_library = nullptr;  // Set for a BLAS routine that --fast can route.
  const Status* not_understood = nullptr;    // If set, it says why the call can at most be scanned.
  const char* illegal_argument = nullptr;    // Set if that is the reason.
  std::optional<SamplingDecision> sampling;  // Set if Pipeline::sample_early() has decided.

  // The operation must be a product, as it is in a new Call.
  Gemm& gemm() { return operation.as<Gemm>(); }
  const Gemm& gemm() const { return operation.as<Gemm>(); }
};

// An operand that reaches past the end of its allocation.
struct Overrun {
  const char* operand = nullptr;  // Null if there is no such operand.
  int64_t needed_bytes = 0;
  int64_t room_bytes = 0;
};

// What a report on a checked call needs. A GPU's verdict arrives after the call has returned, when
// the addresses in the operation may no longer be valid.
struct CallRecord {
  uint64_t number = 0;
  int64_t time_ns = 0;
  const char* routine = "";
  Operation operation;
  std::shared_ptr<const Plan> plan;
  Algorithm algorithm;
  const Device* gpu = nullptr;
  const void* caller = nullptr;
  Labels labels;
  // These two are only for a GPU call. A call on the host is still on the stack at its verdict.
  PythonStack python;
  Overrun overrun;
  bool is_in_graph = false;
  bool is_bias_gradient =
      false;  // The operation is not the call's product, but this further output.
};

}  // namespace tg
