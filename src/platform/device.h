// A GPU as the rest of truegemm sees it: its capabilities, kernels, memory, streams and events.
//
// One Device stands for one context of the vendor's driver, with our kernels loaded into it. The
// vendor's API stays behind this interface, in platform/cuda. Other code asks what the GPU can do,
// and never which GPU it is.
//
// Loading a kernel or freeing memory can wait for the whole GPU. That deadlocks beside a
// communication kernel which is itself waiting for this process. So all kernels are loaded when the
// Device is created, and the memory that calls use is reserved once and never freed.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/status.h"

namespace tg {

// The vendor's handles. A Stream is what the program passes to its library.
using Stream = void*;
using Kernel = struct KernelTag*;
using Event = struct EventTag*;
// A graph of launches that is ready to replay. Its last owner destroys it.
using Graph = std::shared_ptr<void>;

// Tells whether a graph that the program has captured can still run.
class GraphLifetime {
 public:
  // This one never ends.
  GraphLifetime() = default;
  explicit GraphLifetime(std::shared_ptr<const std::atomic<bool>> ended)
      : ended_(std::move(ended)) {}

  // It is true once the graph and all its copies are destroyed, and their last replay has finished.
  bool has_ended() const { return ended_ && ended_->load(std::memory_order_acquire); }

 private:
  std::shared_ptr<const std::atomic<bool>> ended_;
};

// The features that our kernels can use on a GPU.
struct Capabilities {
  bool dependent_launch = false;  // A kernel may start before the previous one in its stream ends.
  bool clusters = false;          // Blocks can be launched in clusters.
  bool warpgroup_mma = false;     // It has the wgmma instructions and the TMA unit.
};

struct DeviceProperties {
  std::string name;
  std::string address;  // Its address on the PCI bus, which is the same in every process of a host.
  int ordinal = 0;
  int major = 0;  // The compute capability, for messages.
  int minor = 0;
  int sm_count = 0;
  int l2_bytes = 0;
  int block_shared_bytes = 0;  // The most shared memory that one block may ask for.
  double bytes_per_ns = 0;     // The peak bandwidth of its memory.
  Capabilities has;
};

struct Grid {
  int64_t blocks = 1;
  int threads = 1;
  int shared_bytes = 0;
  int cluster = 1;
  // Lets the kernel start before the previous one ends, on a GPU that has that capability. The
  // kernel must call wait_for_previous_kernel() before it reads the previous kernel's results.
  bool dependent_launch = false;
};

// Zeroed memory that both the host and the GPU can reach, each under its own address. It stays
// readable after the program has destroyed the context.
struct MappedMemory {
  char* host = nullptr;
  char* device = nullptr;
};

// An error that has ended the context, such as an illegal address in some kernel.
struct FatalError {
  int code = 0;  // The vendor's number for it.
  std::string message;
};

// Unless it says otherwise, a function needs this Device to be current on the calling thread. Its
// `doing` argument names the purpose of the call in an error message.
class Device {
 public:
  enum class Priority { normal, highest };
  enum class Timing { off, on };

  // Returns the Device for this thread's context. If the thread has none, GPU 0's becomes current,
  // as in the CUDA runtime. A Device lives as long as the process.
  static Result<const Device*> current();
  // Makes the GPU's default context current on this thread, and returns its Device.
  static Result<const Device*> open(int ordinal);
  // These two create no context. They fail if there is no usable driver.
  static Result<int> count();
  static Result<DeviceProperties> properties_of(int ordinal);
  // Returns a Device without a context or kernels. Plans can be made for it, but cannot run.
  static std::unique_ptr<const Device> for_planning(DeviceProperties properties);

  virtual ~Device() = default;

  const DeviceProperties& properties() const { return properties_; }
  virtual bool is_current() const = 0;
  // A context that only sets aside some of another's SMs, such as a green context, has that one's
  // memory and kernels. Returns the Device that owns them, which is otherwise this one.
  virtual const Device& owner() const = 0;
  // Returns whether the program is known to have destroyed the context. It need not be current.
  virtual bool is_destroyed() const = 0;
  // Gives the pages of a destroyed context's MappedMemory back. They then read as zeros.
  virtual void discard_mapped_memory() const = 0;
  // Returns the error that has ended the context, if any, by asking about an `idle` stream of ours.
  // It never waits, and any thread may call it.
  virtual std::optional<FatalError> fatal_error(Stream idle) const = 0;

  // Returns null if this build has no such kernel for this GPU.
  virtual Kernel kernel(std::string_view name) const = 0;
  // Each of our kernels takes one struct as its argument.
  template <typename Argument>
  Status launch(Kernel kernel, const Grid& grid, Stream stream, const Argument& argument) const {
    return launch_untyped(kernel, grid, stream, &argument);
  }

  virtual Result<void*> allocate(size_t bytes, const char* doing) const = 0;
  virtual void free(void* data) const = 0;
  // These four take effect in stream order. allocate_async() returns null if there is no memory.
  virtual void* allocate_async(size_t bytes, Stream stream) const = 0;
  virtual void free_async(void* data, Stream stream) const = 0;
  virtual Status copy_async(void* to, const void* from, size_t bytes, Stream stream) const = 0;
  virtual Status fill_async(void* data, uint8_t byte, size_t bytes, Stream stream,
                            const char* doing) const = 0;
  // These two wait until the memory is written, but never for work of the program's.
  Status zero_now(void* data, size_t bytes, const char* doing) const;
  Status copy_now(void* to, const void* from, size_t bytes, const char* doing) const;
  virtual Result<MappedMemory> map_host_memory(size_t bytes, const char* doing) const = 0;
  // Returns the bytes from `data` to the end of its allocation, if the driver knows the address.
  virtual std::optional<int64_t> bytes_after(const void* data) const = 0;

  // The new stream does not synchronise with the program's default stream.
  virtual Result<Stream> create_stream(Priority priority, const char* doing) const = 0;
  virtual void destroy_stream(Stream stream) const = 0;
  virtual Status synchronize(Stream stream, const char* doing) const = 0;
  // Returns a number that, unlike the handle, is never used for another stream.
  virtual std::optional<uint64_t> stream_id(Stream stream) const = 0;

  virtual Result<Event> create_event(Timing timing, const char* doing) const = 0;
  virtual void destroy_event(Event event) const = 0;
  virtual Status record(Event event, Stream stream, const char* doing) const = 0;
  // Makes the stream's later work wait for the event's latest record. The host does not wait.
  virtual Status order_after(Event event, Stream stream, const char* doing) const = 0;
  // Returns whether the GPU has passed the event, without waiting.
  virtual bool has_passed(Event event) const = 0;
  virtual Result<double> elapsed_ns(Event start, Event stop) const = 0;

  // Identifies the graph that the stream is being captured into, or returns 0 if there is none.
  virtual uint64_t capture_id(Stream stream) const = 0;
  bool is_capturing(Stream stream) const { return capture_id(stream) != 0; }
  // The stream must be in a capture.
  virtual GraphLifetime lifetime_of_capture(Stream stream) const = 0;
  // Captures what `enqueue` puts into the stream.
  virtual Result<Graph> capture(Stream stream, const std::function<Status()>& enqueue) const = 0;
  virtual Status replay(const Graph& graph, Stream stream) const = 0;

 protected:
  explicit Device(DeviceProperties properties) : properties_(std::move(properties)) {}

 private:
  friend class ContextScope;
  friend class OutsideCapture;

  template <typename Enqueue>
  Status run_now(Enqueue enqueue, const char* doing) const;
  virtual Status launch_untyped(Kernel kernel, const Grid& grid, Stream stream,
                                const void* argument) const = 0;
  // Each of the first two changes a state of the calling thread, and returns the earlier state for
  // the function that restores it.
  virtual void* make_current() const = 0;
  virtual int relax_capture_mode() const = 0;
  virtual void restore_context(void* previous) const = 0;
  virtual void restore_capture_mode(int previous) const = 0;

  DeviceProperties properties_;
};

// Makes a Device current on this thread until the end of the scope. A null one changes nothing.
class ContextScope {
 public:
  explicit ContextScope(const Device* gpu)
      : gpu_(gpu), previous_(gpu != nullptr ? gpu->make_current() : nullptr) {}
  ~ContextScope() {
    if (gpu_ != nullptr) gpu_->restore_context(previous_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Device* gpu_;
  void* previous_;
};

// Lets this thread allocate memory and query events while the program is capturing a graph. Outside
// such a scope, the driver would answer those calls by invalidating the capture.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Device& gpu) : gpu_(gpu), previous_(gpu.relax_capture_mode()) {}
  ~OutsideCapture() { gpu_.restore_capture_mode(previous_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  const Device& gpu_;
  int previous_;
};

template <typename Enqueue>
Status Device::run_now(Enqueue enqueue, const char* doing) const {
  const Result<Stream> stream = create_stream(Priority::normal, doing);
  TG_TRY(stream);
  Status status = enqueue(*stream);
  if (status.ok()) status = synchronize(*stream, doing);
  destroy_stream(*stream);
  return status;
}

inline Status Device::zero_now(void* data, size_t bytes, const char* doing) const {
  return run_now([&](Stream stream) { return fill_async(data, 0, bytes, stream, doing); }, doing);
}

inline Status Device::copy_now(void* to, const void* from, size_t bytes, const char* doing) const {
  return run_now([&](Stream stream) { return copy_async(to, from, bytes, stream); }, doing);
}

}  // namespace tg
