// The whole check of one call on host memory: construct it before the call, finish it after.
#pragma once

#include <memory>
#include <vector>

#include "check/checksum.h"
#include "core/finding.h"
#include "core/scan_layout.h"

namespace tg {

// In the order of truegemm_checks.

class HostCheck {
 public:
  // A C that the call overwrites is copied first, if it takes at most `copy_limit` bytes.
  HostCheck(const Gemm& gemm, CheckLevel level, uint64_t seed, size_t copy_limit);
  HostCheck(const HostCheck&) = delete;
  HostCheck& operator=(const HostCheck&) = delete;

  Verdict finish();

 private:
  void save_c(size_t copy_limit);
  std::optional<Fault> scan() const;
  bool inputs_unchanged();

  Gemm gemm_;  // Its C is the one from before the call, or null if that is lost.
  std::unique_ptr<char[]> c_copy_;
  bool c_lost_ = false;
  Census lost_c_{};
  std::vector<Checksum> checksums_;  // One for each matrix of the batch, or none.
};

}  // namespace tg
