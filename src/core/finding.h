// What a check can conclude about a call.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/problem.h"

namespace tg {

// The names below are stored in run folders: add to them, never rename them.
enum class Kind : uint8_t { wrong_result, nan, inf };
inline constexpr std::array<std::string_view, 3> kKindNames = {"wrong_result", "nan", "inf"};

enum class Origin : uint8_t { none, a, b, c, bias, scale, overflow };
inline constexpr std::array<std::string_view, 7> kOriginNames = {"",     "A",     "B",       "C",
                                                                 "bias", "scale", "overflow"};

constexpr std::string_view name(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }
constexpr std::string_view name(Origin origin) { return kOriginNames[static_cast<size_t>(origin)]; }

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
};

struct CoverageInfo {
  std::string_view name;
  bool checked;
  std::string_view meaning;
};

inline constexpr std::array<CoverageInfo, 9> kCoverage = {{
    {"verified", true, "verified"},
    {"partly_verified", true, "verified in part"},
    {"scanned", true, "scanned for NaN and Inf only"},
    {"checks_off", false, "checks were off"},
    {"not_understood", false, "a type, an attribute or an argument that truegemm does not handle"},
    {"call_failed", false, "the library returned an error"},
    {"inputs_changed", false,
     "an input changed during the call: the output overlaps it, or another thread wrote it"},
    {"no_gpu_support", false, "truegemm's GPU code could not be used"},
    {"no_memory", false, "no memory was left for the check"},
}};

constexpr const CoverageInfo& info(Coverage coverage) {
  return kCoverage[static_cast<size_t>(coverage)];
}

struct Fault {
  Kind kind = Kind::wrong_result;
  Origin origin = Origin::none;
  Position at;           // The first NaN or Inf, or the element that is furthest wrong.
  int64_t elements = 0;  // Bad elements found. For a wrong result, in the confirmed rows alone.
  double got = 0;
  // For a wrong result:
  double expected = 0;
  double bound = 0;
  int64_t suspect_rows = 0;    // Rows whose checksum is off.
  int64_t confirmed_rows = 0;  // Those recomputed and found wrong.
};

struct Verdict {
  Coverage coverage = Coverage::checks_off;
  std::optional<Fault> fault;
};

// A fault, and the call that had it.
struct Finding {
  Fault fault;
  uint64_t call = 0;
  int64_t time_ns = 0;  // Of the call, since the Unix epoch.
  std::string routine;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  std::string type;  // Of D.
  std::string library;
  std::string library_details;  // Its kernel and threads, or the GPU.
};

}  // namespace tg
