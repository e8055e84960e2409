// The flags that describe a problem: our own, and those of hipblaslt-bench and rocblas-bench.
#pragma once

#include <map>

#include "bench/case.h"

namespace tg::bench {

// The keys are values of BenchFlag::names.
using Flags = std::map<std::string, std::string>;

enum class FlagValue : uint8_t { required, optional };

enum class FlagEffect : uint8_t {
  known,     // It is honoured, or does not change what is computed.
  left_out,  // It adds a little to the product, which is then timed without that.
  refused    // It asks for another computation.
};

struct BenchFlag {
  std::string_view names;  // The flag's spellings, separated by commas.
  // The field of Case that it sets. If two flags set the same field, the later one in the table
  // wins.
  std::string_view field;
  // A flag without help is accepted only so that a logged command line can be replayed.
  std::string_view help;
  FlagValue value = FlagValue::required;
  FlagEffect effect = FlagEffect::known;
};

const std::vector<BenchFlag>& bench_flag_table();

// Returns null for an unknown spelling.
const BenchFlag* bench_flag(std::string_view spelling);

// Returns whether the flag was given, in any of its spellings. `spelling` must be a known one.
bool has_flag(const Flags& flags, std::string_view spelling);

// Whose defaults fill in the flags that are missing.
enum class Defaults : uint8_t { truegemm, hipblaslt, rocblas };

// Adds to `notes` what the Case leaves out, or assumes.
Result<Case> case_from_flags(Flags flags, Defaults defaults, std::vector<std::string>& notes);

}  // namespace tg::bench
