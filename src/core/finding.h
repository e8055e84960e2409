// What a check can conclude about a call.
//
// A check ends in a Verdict, which says how much was checked and holds at most one Fault. A Finding
// is a fault together with all that the user is told about its call.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/operation_kind.h"
#include "core/problem.h"

namespace tg {

// The names below are stored in run folders: add to them, never rename them.
enum class Kind : uint8_t { wrong_result, nan, inf, precision_suspect, illegal_call };
inline constexpr std::array<std::string_view, 5> kKindNames = {"wrong_result", "nan", "inf",
                                                               "precision_suspect", "illegal_call"};

TG_HOST_DEVICE constexpr bool is_non_finite(Kind kind) {
  return kind == Kind::nan || kind == Kind::inf;
}

enum class Origin : uint8_t { none, a, b, c, bias, scale, overflow, aux };
inline constexpr std::array<std::string_view, 8> kOriginNames = {
    "", "A", "B", "C", "bias", "scale", "overflow", "aux"};

constexpr std::string_view name(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }
constexpr std::string_view name(Origin origin) { return kOriginNames[static_cast<size_t>(origin)]; }

// Returns whether the problem has a type whose range is so small that training scales its loss, and
// so overflows on purpose.
TG_HOST_DEVICE constexpr bool may_be_loss_scaled(const Problem& p) {
  const auto narrow = [](Type type) { return type == Type::f16 || type == Type::e5m2; };
  return narrow(p.a.type) || narrow(p.b.type) || narrow(p.d.type);
}

// In the order of truegemm_checks.
enum class CheckLevel : uint8_t { off, scan, verify };

// How well a call was checked. Every call ends with exactly one of these.
enum class Coverage : uint8_t {
  verified,
  partly_verified,
  scanned,
  checks_off,
  not_understood,
  call_failed,
  inputs_changed,
  no_gpu_support,
  no_memory,
  not_sampled,
  not_applicable,
  output_overlaps,
};

struct CoverageInfo {
  std::string_view name;
  bool checked;
  std::string_view meaning;
};

inline constexpr std::array<CoverageInfo, 12> kCoverage = {{
    {"verified", true, "verified"},
    {"partly_verified", true, "verified in part"},
    {"scanned", true, "scanned for NaN and Inf only"},
    {"checks_off", false, "checks were off"},
    {"not_understood", false, "a type, an attribute or an argument that truegemm does not handle"},
    {"call_failed", false, "the library returned an error"},
    {"inputs_changed", false, "another thread or stream wrote an input during the call"},
    {"no_gpu_support", false, "truegemm's GPU code could not be used"},
    {"no_memory", false, "no memory was left for the check"},
    {"not_sampled", false, "left out by the budget or the scanner's settings"},
    {"not_applicable", false, "packed FP4 or FP6, which cannot hold a NaN"},
    {"output_overlaps", false, "the output overlaps an input, which is the caller's error"},
}};

constexpr const CoverageInfo& info(Coverage coverage) {
  return kCoverage[static_cast<size_t>(coverage)];
}

struct Fault {
  Kind kind = Kind::wrong_result;
  Origin origin = Origin::none;
  Position at;             // The first NaN or Inf, or the element that is furthest wrong.
  bool imaginary = false;  // Whether the values below are the element's imaginary part.
  // The number of bad elements. Except for a NaN or an Inf, only recomputed elements count.
  int64_t elements = 0;
  double got = 0;
  // This field is only for a NaN or an Inf. See Evidence::overflow_like().
  bool overflow_like = false;
  // The remaining fields are only for the other kinds.
  double expected = 0;
  double bound = 0;            // For a suspect precision, it is the usual_limit().
  int64_t suspect_rows = 0;    // The rows whose checksum failed.
  int64_t confirmed_rows = 0;  // The suspects that were recomputed and found wrong.
  Range rows, cols;            // The bounding box of the wrong elements that were found.
};

// The largest magnitude in each matrix, or 0 if the check did not read it.
struct Magnitudes {
  double a = 0;
  double b = 0;
  double d = 0;
};

// What there is to say of a fault besides its numbers. Whatever does not apply is empty.
template <typename String>
struct FaultNames {
  String output;  // The array that holds the fault, if the routine is not a product.
  // The equation that the outputs fail. The fault's `got` is then the norm of its residual in one
  // column, unless it is an output's NaN or Inf.
  String equation;
  String argument;  // The illegal one.
  String reason;    // Why it is illegal.
};

struct Verdict {
  Coverage coverage = Coverage::checks_off;
  std::optional<Fault> fault;
  Magnitudes largest;
  // A suspect could not be confirmed, because the call had overwritten an input that was too large
  // to copy.
  bool needed_copy = false;
  bool repaired = false;
  bool repair_failed = false;
  FaultNames<std::string_view> names;  // They last until the call returns.
};

inline bool is_wrong(const Verdict& verdict) {
  return verdict.fault && verdict.fault->kind == Kind::wrong_result;
}

// How the program asked cuBLAS to compute a call.
struct Algorithm {
  int16_t id = -1;  // -1 leaves it to the library.
  int16_t tile = 0;
  int16_t stages = 0;
  int16_t splits = 0;
};

std::string algorithm_text(const Algorithm& algorithm);
// Returns a plan's kernel_name(), followed by the algorithm if the program chose one.
std::string kernel_text(const char* kernel, const Algorithm& algorithm);

// The exit status under --fail.
inline constexpr int kFailStatus = 3;

// Counts the calls of one problem and kernel, among consecutive calls that sampling left out.
struct WindowEntry {
  std::string problem;
  std::string kernel;
  uint64_t calls = 0;
};

// A line of the user's program. Only its file and its number are always known.
struct Frame {
  std::string file;
  int line = 0;
  std::string function;
  std::string source;  // The line's text.
  std::string cell;    // What a notebook calls the file, such as "In[3]".
};

// A return address in compiled code, from which `report` finds the line.
struct CodeAddress {
  std::string object;       // The path of the executable or the library.
  uint64_t address = 0;     // As the object's debugging information counts.
  int64_t modified_ns = 0;  // The time of the object's file, which shows if it was built again.
};

// How the largest magnitude in the calls changed before a NaN or an Inf. See record/trend.h.
struct Trend {
  uint64_t from_call = 0;
  uint64_t to_call = 0;
  double from = 0;  // If nothing grew, it equals `to`.
  double to = 0;

  bool grew() const { return to > from; }
};

// What `run --ops` knows of the framework's operator that made a bad value. docs/operators.md
// describes the fields.
struct OperatorAccount {
  std::string phase;
  int64_t step = 0;
  std::string role;  // What the output is to the program, such as "gradient".
  std::string cause;
  std::string cure;
  std::vector<std::string> details;
};

// What a product's matrices are to the program's model: "weight", "activation" or "gradient".
struct MatrixRoles {
  std::string a, b, d;
};

// A fault, and the call that had it.
struct Finding {
  Fault fault;
  uint64_t call = 0;
  int64_t time_ns = 0;  // The time of the call, since the Unix epoch.
  std::string routine;
  OperationShape shape;
  std::string type;  // The type of the output.
  std::string library;
  std::string library_details;  // Its kernel and threads, or the GPU and the algorithm.
  bool repaired = false;
  bool may_recover = false;  // It is part of an episode that is still open. See check/episodes.h.
  uint64_t last_clean_call = 0;  // 0 if there was none.
  // These two are set if the previous call was not checked. They give the number of the last call
  // that was, and the calls since then, commonest first.
  std::optional<uint64_t> sampled_after;
  std::vector<WindowEntry> window;
  // The paths of these files, if they were written.
  std::string capture;
  std::string history;
  // Where the program made the call: a line of Python, or else stack frames, innermost first.
  std::string file;
  int line = 0;
  std::vector<std::string> backtrace;
  std::string label;    // What the program said that it was doing.
  std::string layer;    // The part of the program's model that made the call.
  std::string device;   // The GPU's address on the PCI bus.
  int64_t seen_ns = 0;  // The time at which the fault was found.
  bool repair_failed = false;
  FaultNames<std::string> names;
  // The user's part of the stack, innermost first. Compiled code has `addresses` in its place,
  // until `report` resolves them.
  std::vector<Frame> stack;
  std::vector<CodeAddress> addresses;
  std::string framework;      // A name from record/frameworks.h, or empty.
  std::string operator_name;  // The operator of the framework that made the call.
  // The call of the process's first finding of the same incident, or 0 if that is not known.
  uint64_t incident = 0;
  std::optional<Trend> trend;
  // It is set if the call is an operator, and `names.reason` then says why it went wrong.
  std::optional<OperatorAccount> of_operator;
  MatrixRoles roles;  // Each is empty if it is not known.

  bool begins_incident() const { return incident == call || incident == 0; }
  // Returns whether the program got a NaN or an Inf from the call, which may then spread.
  bool leaves_non_finite() const { return !std::isfinite(fault.got) && !repaired; }
  std::string_view output() const {
    return names.output.empty() ? info(shape.kind).output : std::string_view(names.output);
  }
};

}  // namespace tg
