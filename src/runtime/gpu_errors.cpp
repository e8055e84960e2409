#include "runtime/gpu_errors.h"

#include "record/profile.h"

namespace tg {
namespace {

std::string call_text(const CallRecord& call) {
  std::string lines =
      text("\ncall {}: {}", call.number, ProfiledProblem::of(call.routine, call.operation).title());
  if (const PythonLine& python = call.python.lines[0]; python.file != nullptr)
    lines += text(" at {}:{}", printable(python.file), python.line);
  if (*call.labels.layer != '\0') lines += text(" in {}", call.labels.layer);
  const auto& [operand, needed, room] = call.overrun;
  if (operand == nullptr) return lines;
  return lines + text("\n  {} overruns its allocation: it takes {} bytes, and has {}", operand,
                      needed, room);
}

}  // namespace

Overrun find_overrun(const Device& gpu, const Operation& operation) {
  // The extent of a grouped product's operands is known only on the GPU.
  if (const Gemm* gemm = operation.product();
      gemm != nullptr && gemm->problem.grouped != Axis::none)
    return {};
  const TensorViews tensors = operation.tensors();
  const int64_t batch = operation.shape().batch;
  for (const TensorView& tensor : tensors) {
    const bool is_output = &tensor == &tensors.back();
    const int64_t needed =
        extent(tensor.layout, tensor.rows, tensor.cols, batch) * size_of(tensor.layout.type);
    if (!tensor.used || tensor.data == nullptr || tensor.layout.indirect || needed <= 0 ||
        (!is_output && tensor.data == tensors.back().data))
      continue;
    if (const std::optional<int64_t> room = gpu.bytes_after(tensor.data); room && needed > *room)
      return {is_output ? "the output" : tensor.name, needed, *room};
  }
  return {};
}

GpuErrors::GpuErrors(const Device& gpu) : gpu_(gpu) {
  const OutsideCapture outside_capture(gpu);
  const Result<Stream> stream = gpu.create_stream(Device::Priority::normal, "creating a stream");
  if (stream.ok()) stream_ = *stream;
}

std::optional<FatalError> GpuErrors::poll() {
  if (stream_ == nullptr || failed_) return std::nullopt;
  std::optional<FatalError> error = gpu_.fatal_error(stream_);
  return error && !failed_.exchange(true) ? error : std::nullopt;
}

std::string in_flight_text(const FatalError& error, std::span<const CallRecord> calls) {
  constexpr size_t kMostListed = 8;
  std::string lines = text("{}; see truegemm explain {}\n", error.message, error.code);
  if (calls.empty()) return lines + "No checked multiply was in flight.";
  lines += text("It was in one of the {} in flight, or in another kernel before it:",
                counted(calls.size(), "call"));
  for (size_t i = 0; i < calls.size(); ++i) {
    if (i < kMostListed || calls[i].overrun.operand != nullptr) lines += call_text(calls[i]);
  }
  return lines;
}

}  // namespace tg
