// The whole check of one call on host memory: construct it before the call, finish it after.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/backend.h"
#include "check/host/checksum.h"
#include "check/host/confirm.h"
#include "check/options.h"
#include "core/evidence.h"

namespace tg {

class HostCheck final : private SumsReader {
 public:
  HostCheck(const Gemm& gemm, const Plan& plan, const CheckOptions& options);

  // For the plan's run, which comes before finish().
  SumsReader* reader() { return fused_ ? this : nullptr; }

  Verdict finish();

  // After a wrong result: recomputes D in another backend. Returns whether that passed the check.
  bool repair() const;

  // Its C is the one from before the call, or null if that is lost.
  const Gemm& gemm() const { return gemm_; }

 private:
  void read(int64_t batch, const Range& rows, const Range& cols, const Operand& layout,
            const void* sums) override;
  void save_c();
  void verify(Verdict& verdict, bool& finite);
  // For the rows of a member that no checksum covers.
  Confirmation verify_otherwise(const Gemm& member, const Range& rows, int64_t batch) const;
  std::optional<Fault> scan(Magnitudes& largest) const;
  bool inputs_unchanged();

  Gemm gemm_;
  const Plan& plan_;
  CheckOptions options_;
  std::unique_ptr<char[]> c_copy_;
  Census lost_c_{};
  std::vector<Checksum> checksums_;  // One for each member of the batch, or none.
  bool fused_ = false;
  std::mutex adding_;
};

}  // namespace tg
