#include "runtime/gpu_errors.h"

#include <algorithm>

#include "record/profile.h"

namespace tg {
namespace {

constexpr cuda::Error kFirstKernelError = 700;
constexpr cuda::Error kLastKernelError = 721;
constexpr std::array kHardwareErrors = {214, 220, 226, 999};

bool ends_a_context(cuda::Error error) {
  constexpr cuda::Error kContextDestroyed = 709;
  return (error >= kFirstKernelError && error <= kLastKernelError && error != kContextDestroyed) ||
         std::ranges::count(kHardwareErrors, error) > 0;
}

Overrun overrun_of(const char* name, const Operand& operand, const void* data, int64_t elements) {
  if (data == nullptr || operand.indirect || elements <= 0) return {};
  constexpr std::array kAsked = {cuda::kPointerRangeStart, cuda::kPointerRangeSize};
  uintptr_t start = 0;
  size_t size = 0;
  std::array<void*, 2> answers = {&start, &size};
  // Memory that the driver does not know gets zeros, and may yet be reachable.
  if (cuda::driver().pointer_attributes(2, kAsked.data(), answers.data(), data) != 0 || size == 0)
    return {};
  const auto room = static_cast<int64_t>(start + size - reinterpret_cast<uintptr_t>(data));
  const int64_t needed = elements * size_of(operand.type);
  return needed > room ? Overrun{name, needed, room} : Overrun();
}

std::string call_text(const CallRecord& call) {
  std::string lines = text("\ncall {}: {}", call.number,
                           ProfiledProblem::of(call.routine, call.gemm.problem).title());
  if (call.python.file != nullptr)
    lines += text(" at {}:{}", printable(call.python.file), call.python.line);
  if (*call.labels.layer != '\0') lines += text(" in {}", call.labels.layer);
  const auto& [operand, needed, room] = call.overrun;
  if (operand == nullptr) return lines;
  return lines + text("\n  {} overruns its allocation: it takes {} bytes, and has {}", operand,
                      needed, room);
}

}  // namespace

Overrun find_overrun(const Gemm& gemm) {
  const auto& [p, operands] = gemm;
  if (p.grouped != Axis::none) return {};
  const bool own_c = operands.c != operands.d && operands.beta.may_be_nonzero();
  for (const Overrun& overrun :
       {overrun_of("A", p.a, operands.a, extent(p.a, p.m, p.k, p.batch)),
        overrun_of("B", p.b, operands.b, extent(p.b, p.k, p.n, p.batch)),
        overrun_of("C", p.c, own_c ? operands.c : nullptr, extent(p.c, p.m, p.n, p.batch)),
        overrun_of("the output", p.d, operands.d, extent(p.d, p.m, p.n, p.batch))}) {
    if (overrun.operand != nullptr) return overrun;
  }
  return {};
}

GpuErrors::GpuErrors(const Gpu& gpu) : gpu_(gpu) {
  const OutsideCapture outside;
  if (cuda::driver().create_stream(&stream_, cuda::kStreamNonBlocking) != 0) stream_ = nullptr;
}

cuda::Error GpuErrors::poll() {
  if (stream_ == nullptr || failed_ || !(gpu_.is_primary() || gpu_.is_current())) return 0;
  const ContextScope scope(&gpu_);
  const OutsideCapture outside;
  unsigned long long id = 0;
  cuda::Error error = cuda::driver().context_id(nullptr, &id);
  // If the program has reset the device, our stream went with it.
  if (gpu_.is_current()) error = cuda::driver().query_stream(stream_);
  return ends_a_context(error) && !failed_.exchange(true) ? error : 0;
}

std::string in_flight_text(cuda::Error error, std::span<const CallRecord> calls) {
  constexpr size_t kMostListed = 8;
  std::string lines =
      text("{}; see truegemm explain {}\n", cuda::check(error, "a kernel").message(), error);
  if (calls.empty()) return lines + "No checked multiply was in flight.";
  lines += text("It was in one of the {} in flight, or in another kernel before it:",
                counted(calls.size(), "call"));
  for (size_t i = 0; i < calls.size(); ++i) {
    if (i < kMostListed || calls[i].overrun.operand != nullptr) lines += call_text(calls[i]);
  }
  return lines;
}

}  // namespace tg
