// A CUDA context with our kernels loaded into it.
//
// Loading a kernel can wait for the whole device, which deadlocks beside a communication kernel
// that waits for this process. So everything is loaded at the context's first use, and never later.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "platform/cuda_driver.h"

namespace tg {

struct GpuProperties {
  std::string name;
  std::string address;  // On the PCI bus: the same in every process of a host.
  int ordinal = 0;
  int major = 0;
  int minor = 0;
  int sm_count = 0;
  int l2_bytes = 0;
  int block_shared_bytes = 0;  // The most that one may ask for.
  double bytes_per_ns = 0;     // Its memory's peak.

  bool hopper() const { return major == 9 && minor == 0; }
};

Result<GpuProperties> gpu_properties(int ordinal);

struct Grid {
  int64_t blocks = 1;
  int threads = 1;
  int shared_bytes = 0;
  int cluster = 1;
  // Start before the previous kernel ends. The kernel must call wait_for_previous_kernel().
  bool overlap = false;
};

class Gpu {
 public:
  // One that can be planned for, but has no context or kernels.
  explicit Gpu(GpuProperties properties) : properties_(std::move(properties)) {}

  // For this thread's context; without one, device 0's becomes current, as in the CUDA runtime.
  // It lives as long as the process.
  static Result<const Gpu*> current();

  const GpuProperties& properties() const { return properties_; }
  cuda::Context context() const { return context_; }

  // On this thread.
  bool is_current() const;
  // Only a primary context's handle stays valid after the program has destroyed it.
  bool is_primary() const { return primary_; }

  // Null if this build or this GPU has no such kernel.
  cuda::Function kernel(std::string_view name) const;

 private:
  static Result<const Gpu*> create(cuda::Context context, uint64_t id);
  Status load_kernels(const void* image);

  GpuProperties properties_;
  cuda::Context context_ = nullptr;
  uint64_t id_ = 0;
  bool primary_ = false;
  std::map<std::string, cuda::Function, std::less<>> kernels_;
};

Status launch_erased(cuda::Function kernel, const Grid& grid, cuda::Stream stream, void* argument);

// Each of our kernels takes one struct.
template <typename Argument>
Status launch(cuda::Function kernel, const Grid& grid, cuda::Stream stream,
              const Argument& argument) {
  return launch_erased(kernel, grid, stream, const_cast<Argument*>(&argument));
}

// Zeros that the host and the GPU both reach. They stay readable after the context is destroyed.
struct MappedMemory {
  char* host = nullptr;
  char* device = nullptr;
};
Result<MappedMemory> map_host_memory(size_t bytes, const char* doing);

// It waits, but for nothing of the program's.
Status zero_now(void* on_device, size_t bytes, const char* doing);

// Of the graph that a stream is being captured into, or 0.
uint64_t capture_id(cuda::Stream stream);

inline bool is_capturing(cuda::Stream stream) { return capture_id(stream) != 0; }

// Makes a GPU's context current on this thread for a while.
class ContextScope {
 public:
  explicit ContextScope(const Gpu* gpu);  // Null does nothing.
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool switched_ = false;
  cuda::Context previous_ = nullptr;
};

// Lets this thread allocate and query while some stream is being captured into a graph.
class OutsideCapture {
 public:
  OutsideCapture() { cuda::driver().swap_capture_mode(&mode_); }
  ~OutsideCapture() { cuda::driver().swap_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  int mode_ = cuda::kCaptureRelaxed;
};

}  // namespace tg
