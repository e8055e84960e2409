// Where the kernels of a call's checksums run, and what they report to.
#pragma once

#include "check/gpu/scan_params.h"
#include "platform/device.h"

namespace tg {

struct ChecksumSite {
  const Device& gpu;
  Stream stream;
  ScanState* state;
  SharedDeviceState* shared;

  // Launches a kernel that starts with follow_previous_grid(), with at least so many threads.
  template <typename Params>
  Status launch(std::string_view kernel, int64_t threads, const Params& params) const {
    return gpu.launch(gpu.kernel(kernel),
                      {.blocks = ceil_div<int64_t>(threads, kScanThreads),
                       .threads = kScanThreads,
                       .dependent_launch = true},
                      stream, params);
  }
};

}  // namespace tg
