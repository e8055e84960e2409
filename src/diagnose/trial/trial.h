// The protocol between the parent, which plans trials, and the child process that runs them.
//
// Every call of a library under test is made in a child, so that a crash or a hang is a result like
// any other, and each process is an independent sample. The parent sends one Request on the child's
// stdin, and the child answers with a stream of TrialMessages.
//
// The child is this same executable, so plain structs are sent as raw bytes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/routine_call.h"
#include "core/status.h"
#include "diagnose/judge/assessment.h"
#include "diagnose/judge/test_problem.h"

namespace tg::diagnose {

// The command that runs serve_trial().
inline constexpr const char* kTrialCommand = "trial";

// Why a step is skipped, if the library does not export its routine.
inline constexpr std::string_view kLacksRoutine = "it lacks the routine";

// It takes the place of a backend's name if the subject is cuSOLVER.
inline constexpr const char* kCusolver = "cusolver";

using Variables = std::map<std::string, std::string>;

inline constexpr std::array<const char*, 4> kThreadVariables = {
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"};

// The conditions that hold for a whole child process.
struct Setup {
  std::string library;  // The path or name of a BLAS, or of a cuBLAS other than the default one.
  std::string backend;  // The backend to test. It is empty if the subject is a BLAS.
  int gpu = -1;         // The GPU's ordinal, or -1 for the CPU.
  // Libraries to load first, with global scope, as a program's OpenMP runtime is.
  std::vector<std::string> runtimes;
  Variables variables;
  int threads = 0;         // With 0, the environment decides the thread count.
  std::vector<int> cores;  // The cores that the process may use. Empty means all.
  std::string capture;     // The path of the capture, for steps that use its data.

  // Returns `variables` plus those that set the thread count.
  Variables all_variables() const;
};

// One call, which the child repeats several times.
struct Step {
  ProductSpec spec;  // For a routine that is not a product, it has only the sizes and the type.
  Routine routine = Routine::gemm;
  bool uses_capture = false;  // The operands come from the capture. Otherwise they are random.
  int callers = 1;            // The number of concurrent calls, each with its own thread or stream.
  int core = -1;              // The core to pin the call to, or -1.
  int backend = -1;           // An index into backends() that overrides the setup's backend, or -1.
  int solution = -1;
  bool repair = false;    // Check and repair the result, as `run --repair` does.
  bool control = true;    // After each repeat, make the same call in an independent backend.
  int repeats = 32;       // The maximum number of repeats.
  int min_repeats = 2;    // To reach this many repeats, the step may slightly overrun `seconds`.
  double seconds = 0.05;  // The time limit for the repeats.

  // Each caller makes up to this many calls in a trial, and stops at an output unlike its first.
  int burst = 1;
  // The options and scalars of a routine that is not a product. A matrix's stride is its padding.
  RoutineCall form;
  // On a GPU, the index in kSymbols of that routine's function, in any type. Otherwise it is -1.
  int gpu_symbol = -1;

  bool is_product() const { return tg::is_product(routine); }
  // Returns `form` at the spec's sizes, or at the nearest ones that are legal. It has no data.
  RoutineCall routine_call() const;
  double flops() const { return is_product() ? spec.problem.flops() : routine_call().flops(); }
};

// Returns a step for a routine that is not a product. Of `form`, it takes the type and the options.
Step step_for(const RoutineCall& form, const Sizes& sizes);

// Returns the `burst` that makes a trial of concurrent callers last about a millisecond or more.
int burst_for(const Step& step);

// Returns the backend that serves as the control for the backend `subject`. That is our own
// kernels, unless they are the subject. It is empty if no other backend is fast enough.
std::string_view control_for(std::string_view subject, const Problem& problem);

// Returns an index into backends(), or -1 if there is no such backend.
int backend_index(std::string_view name);

struct Request {
  Setup setup;
  std::vector<Step> steps;
  std::vector<uint64_t> known_right;  // The hashes of outputs that earlier processes judged right.
  double seconds = 0;                 // After this long, the child starts no further step.
};

std::string encode(const Request& request);
Result<Request> decode_request(std::string_view bytes);

// A message from the child. It is followed by `text_size` bytes of text.
struct TrialMessage {
  enum Kind : uint8_t {
    fact,     // The text is "name value", an entry of LibraryFacts.
    step,     // The next step begins.
    calling,  // A call begins. Until the next message, a crash or a hang is the library's fault.
    returned,
    result,
    // The step cannot run, and the text says why. Before the first step, this applies to all steps.
    skipped,
    error,  // The library returned an error, which the text describes.
    done,
  };

  Kind kind = done;
  bool of_control = false;
  // If false, `assessment` is unset, because an earlier output had the same hash.
  bool judged = false;
  uint32_t text_size = 0;
  uint64_t hash = 0;   // The hash of the output and of the step that produced it.
  double seconds = 0;  // The duration of the call.
  Assessment assessment;
};

// The child's main function. It reads a Request from stdin, and writes TrialMessages to
// Child::kDescriptor.
Status serve_trial();

}  // namespace tg::diagnose
