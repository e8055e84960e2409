// The private entrance through which python/truegemm/_ops scans the tensors of PyTorch's operators.
// Each function that can fail returns a truegemm_status.
#include <cstring>

#include "api/guarded.h"
#include "check/operators/scanner.h"
#include "runtime/runtime.h"

namespace tg::operators {
namespace {

Result<std::unique_ptr<Scanner>> scanner_for(int ordinal) {
  Runtime& runtime = Runtime::get();
  const Settings& settings = runtime.settings();
  if (ordinal < 0) return Scanner::create(nullptr, settings.capture_mb * kMiB);
  TG_TRY(Device::open(ordinal));
  const Result<GpuContext*> context = runtime.gpu_contexts().current();
  TG_TRY(context);
  return Scanner::create((*context)->device,
                         std::min(settings.capture_mb, settings.gpu_capture_mb) * kMiB);
}

}  // namespace

extern "C" {

// An ordinal of -1 stands for the host. That of a GPU makes its context current. It sets *copies to
// the ring that the reports refer to.
[[gnu::visibility("default")]] int truegemm_operator_scanner_v1(int ordinal, Scanner** scanner,
                                                                const char** copies) {
  return guarded([&]() -> Status {
    Result<std::unique_ptr<Scanner>> created = scanner_for(ordinal);
    TG_TRY(created);
    *scanner = (*created).release();
    *copies = (*scanner)->copies();
    return {};
  });
}

// The message is a Request and its Tensors. Returns the ticket, or minus a truegemm_status.
[[gnu::visibility("default")]] int64_t truegemm_operator_scan_v1(Scanner* scanner,
                                                                 const char* message) {
  Ticket ticket = 0;
  const truegemm_status status = guarded([&]() -> Status {
    Request request{};
    std::memcpy(&request, message, sizeof request);
    const Result<Ticket> submitted =
        scanner->submit(request, {reinterpret_cast<const Tensor*>(message + sizeof request),
                                  static_cast<size_t>(request.tensors)});
    TG_TRY(submitted);
    ticket = *submitted;
    return {};
  });
  return status == TRUEGEMM_OK ? static_cast<int64_t>(ticket) : -int64_t{status};
}

// Returns the last ticket that has finished in order. It sets *report to that scan's, or to null if
// no report is left.
[[gnu::visibility("default")]] uint64_t truegemm_operator_poll_v1(Scanner* scanner,
                                                                  const Report** report) {
  *report = scanner->poll();
  return scanner->finished();
}
}

}  // namespace tg::operators
