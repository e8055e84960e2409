#include "select/vendor_model.h"

#include <algorithm>

#include "platform/cpu.h"

namespace tg {
namespace {

// The best that we have measured for cuBLAS on a misaligned problem.
constexpr double kMisalignedFlopsPerNs = 260'000;
constexpr double kLaunchNs = 4000;
constexpr double kMemoryBytesPerNs = 4000;
// On an aligned problem, we assume that cuBLAS beats our kernels by this share plus this time.
constexpr double kVendorLead = 0.06;
constexpr double kVendorLeadNs = 1000;

// The time that a check takes to read D again, which a fused check saves.
double second_reading_ns(const Problem& p, const Limits& limits) {
  return limits.checked ? p.bytes_of(p.d, Axis::m, Axis::n) / kMemoryBytesPerNs : 0;
}

double misaligned_vendor_ns(const Problem& p) {
  return kLaunchNs + std::max(p.flops() / kMisalignedFlopsPerNs, p.bytes() / kMemoryBytesPerNs);
}

// A BLAS is tuned for large products, and on those only a measurement can tell which is faster.
bool is_small_or_skinny(const Problem& p) {
  constexpr int64_t kSkinnySide = 32;
  constexpr double kSmallFlops = 2 * 64 * 64 * 64;
  // A product with a vector is bound by memory, in any library.
  constexpr double kSmallVectorFlops = 2 * 64 * 64;
  if (std::min(p.m, p.n) == 1) return p.flops() <= kSmallVectorFlops;
  return std::min(p.m, p.n) <= kSkinnySide || p.flops() <= kSmallFlops;
}

}  // namespace

bool may_beat_vendor(const Problem& p, const Limits& limits) {
  static const bool has_vector_kernels = best_isa() != Isa::portable;
  if (p.empty() || !p.ordinary()) return false;
  if (p.memory == Memory::host) return has_vector_kernels && is_small_or_skinny(p);
  return size_of(p.a.type) == 2 && (misaligned(p) || second_reading_ns(p, limits) > kVendorLeadNs);
}

double predicted_saving_ns(const Plan& plan, const Problem& p, const Limits& limits) {
  const double own_ns = plan.predicted_ns();
  const double vendor_ns =
      misaligned(p) ? misaligned_vendor_ns(p) : (1 - kVendorLead) * own_ns - kVendorLeadNs;
  return vendor_ns + second_reading_ns(p, limits) - own_ns;
}

bool beats_vendor(const Plan& plan, const Problem& p, const Limits& limits) {
  return predicted_saving_ns(plan, p, limits) > 0;
}

bool is_competitive(const Problem& p, const Plan& plan) {
  constexpr double kSlowest = 3;
  return plan.predicted_ns() < kSlowest * misaligned_vendor_ns(p);
}

bool is_close_to_vendor(const Problem& p, const Limits& limits) {
  return limits.checked && !p.empty() && p.ordinary() && !misaligned(p);
}

bool is_worth_timing(const Problem& p, const Plan& plan) {
  // The time of a shorter launch is mostly that of the host.
  constexpr double kShortestNs = 15'000;
  return plan.predicted_ns() >= kShortestNs && is_competitive(p, plan);
}

}  // namespace tg
