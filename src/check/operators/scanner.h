// Runs the scans of the operators on one device, and hands out their reports in order.
//
// On the host a scan has finished when submit() returns. On a GPU it is a kernel in the operator's
// stream, which writes to mapped host memory. Neither submit() nor poll() ever waits for it.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "check/operators/scan.h"
#include "platform/device.h"

namespace tg::operators {

// It is not thread-safe, and its memory is never freed.
class Scanner {
 public:
  // A null `gpu` stands for the host. A scan copies at most `capture_bytes`.
  static Result<std::unique_ptr<Scanner>> create(const Device* gpu, int64_t capture_bytes);

  // Returns 0 if there will be no scan, because the stream is being captured into a graph, or
  // because too many scans are unfinished.
  Result<Ticket> submit(const Request& request, std::span<const Tensor> tensors);

  // Passes over finished scans until one has a report, and returns that, or else null. The report
  // and its copies last until the next call.
  const Report* poll();
  // poll() has passed this scan and all before it.
  Ticket finished() const { return finished_; }
  const char* copies() const { return ring_.host; }

 private:
  Status reserve_on_gpu();
  Status reserve_on_host();
  bool can_use(Ticket earlier, Stream stream) const;
  Task task_for(const Request& request, Ticket ticket) const;
  template <int kTensors>
  Status run(Kernel kernel, const Request& request, std::span<const Tensor> tensors);

  const Device* gpu_ = nullptr;
  Kernel short_kernel_ = nullptr;
  Kernel long_kernel_ = nullptr;
  // A scan uses the slot of its ticket's remainder in each of these.
  size_t slots_ = 0;
  char* states_ = nullptr;
  MappedMemory statuses_;
  MappedMemory reports_;
  std::vector<Stream> streams_;

  History* history_ = nullptr;
  MappedMemory ring_;
  uint64_t ring_bytes_ = 0;
  uint64_t capture_bytes_ = 0;
  uint64_t read_bytes_ = 0;  // The host has read all the copies before this place in the ring.
  // Later spans that it has read too. Scans in two streams may take their bytes in either order.
  std::map<uint64_t, uint64_t> read_spans_;
  Ticket submitted_ = 0;
  Ticket finished_ = 0;
};

}  // namespace tg::operators
