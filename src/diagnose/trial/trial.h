// Every call of a suspect library is made in a child process, so that a crash or a hang is a result
// and each process is a fresh draw. This is what the two sides say to each other.
//
// The child is this same executable, so plain structs cross as bytes and need no format.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/status.h"
#include "diagnose/judge/assessment.h"
#include "diagnose/judge/specimen.h"

namespace tg::diagnose {

// The command that runs serve_trial().
inline constexpr const char* kTrialCommand = "trial";

using Variables = std::map<std::string, std::string>;

inline constexpr std::array<const char*, 4> kThreadVariables = {
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"};

// What holds for a whole process.
struct Setup {
  std::string library;  // A BLAS, or a cuBLAS other than the usual one.
  std::string backend;  // If it is not a BLAS that runs.
  int gpu = -1;
  std::vector<std::string> runtimes;  // Loaded first, into the program's scope.
  Variables variables;
  int threads = 0;         // 0 leaves them to the variables.
  std::vector<int> cores;  // That it may use; all, if empty.
  std::string capture;

  // With those that give it its threads.
  Variables all_variables() const;
};

enum class Routine : uint8_t { gemm, gemv, syrk, herk, gesv, potrf };
inline constexpr std::array<std::string_view, 6> kRoutineNames = {"gemm", "gemv", "syrk",
                                                                  "herk", "gesv", "potrf"};

// One call, made several times.
struct Step {
  Recipe recipe;
  Routine routine = Routine::gemm;
  bool captured = false;  // Its data are the capture's, and otherwise random.
  int callers = 1;        // At once, each with a thread or a stream of its own.
  int core = -1;          // To pin it to.
  int backend = -1;       // Of backends(), in place of the setup's.
  int solution = -1;
  bool repair = false;  // As under `run --repair`.
  bool control = true;  // Each repeat is followed by one in an independent backend.
  int repeats = 32;     // At most.
  int fewest = 2;       // For these it may take a little longer than `seconds`.
  double seconds = 0.05;

  bool is_product() const { return routine < Routine::gesv; }
};

// Our own kernels, unless they are the suspect. Empty if nothing is fast enough to stand in.
std::string_view control_for(std::string_view suspect, const Problem& problem);

int backend_index(std::string_view name);

struct Request {
  Setup setup;
  std::vector<Step> steps;
  std::vector<uint64_t> right;  // Outputs that an earlier process has judged.
  double seconds = 0;           // After which it starts no further step.
};

std::string encode(const Request& request);
Result<Request> decode_request(std::string_view bytes);

// From the child, with `text_size` bytes of text behind it.
struct Note {
  enum Kind : uint8_t {
    fact,     // "name value"
    step,     // The next one begins.
    calling,  // Until the next note, a crash or a hang is the library's.
    returned,
    result,
    skipped,  // The step, or before any step the whole process, for the reason in the text.
    error,    // The library returned one.
    done,
  };

  Kind kind = done;
  bool of_control = false;
  bool judged = false;  // Else the assessment is that of an earlier output with this hash.
  uint32_t text_size = 0;
  uint64_t hash = 0;  // Of the output, and of what was asked.
  double seconds = 0;
  Assessment assessment;
};

// The child: reads a Request from stdin, and sends its Notes to Child::kDescriptor.
Status serve_trial();

}  // namespace tg::diagnose
