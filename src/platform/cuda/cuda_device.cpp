#include "platform/cuda/cuda_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <tuple>
#include <vector>

namespace tg::cuda {
namespace {

// After one of these errors, every further call in the context fails too.
bool ends_a_context(Error error) {
  constexpr Error kFirstKernelError = 700;
  constexpr Error kLastKernelError = 721;
  constexpr Error kContextDestroyed = 709;
  // These are CUDA_ERROR_ECC_UNCORRECTABLE, NVLINK_UNCORRECTABLE, CONTAINED and UNKNOWN.
  constexpr std::array kHardwareErrors = {214, 220, 226, 999};
  return (error >= kFirstKernelError && error <= kLastKernelError && error != kContextDestroyed) ||
         std::ranges::count(kHardwareErrors, error) > 0;
}

// Returns 0 for memory that the driver does not know.
Result<size_t> allocation_size(const void* data) {
  size_t size = 0;
  void* value = &size;
  TG_TRY(check(driver().pointer_attributes(1, &kPointerRangeSize, &value, data), "finding memory"));
  return size;
}

// Returns a flag that the driver sets when nothing refers to the graph any more. The graph's copies
// and executables inherit the reference, and so does an executable that is updated from it.
std::shared_ptr<const std::atomic<bool>> flag_for_end_of(GraphTemplate graph) {
  using Flag = std::shared_ptr<std::atomic<bool>>;
  const auto flag = std::make_shared<std::atomic<bool>>(false);
  auto drivers_copy = std::make_unique<Flag>(flag);
  const auto at_end = [](void* data) {
    const std::unique_ptr<Flag> ended(static_cast<Flag*>(data));
    **ended = true;
  };
  UserObject object = nullptr;
  if (driver().create_user_object(&object, drivers_copy.get(), at_end, 1,
                                  kUserObjectNoDestructorSync) == 0) {
    std::ignore = drivers_copy.release();
    // If this fails, the flag is never set, which is the safe outcome.
    driver().retain_user_object(graph, object, 1, kGraphUserObjectMove);
  }
  return flag;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceProperties properties, const ContextInfo& context, Kernels kernels)
      : Device(std::move(properties)), context_(context), kernels_(std::move(kernels)) {}

  bool is_current() const override {
    unsigned long long id = 0;
    return driver().context_id(nullptr, &id) == 0 && id == context_.id;
  }

  const Device& owner() const override {
    return context_.owner != nullptr ? *context_.owner : *this;
  }

  // The handle of a destroyed context must not be used. But the driver forgets the host memory that
  // was registered in it, and nobody else can register pages that we still hold.
  bool is_destroyed() const override {
    const std::lock_guard lock(mutex_);
    if (registered_ == nullptr) return false;
    const Result<size_t> size = allocation_size(registered_);
    return size.ok() && *size == 0;
  }

  void discard_mapped_memory() const override {
    const std::lock_guard lock(mutex_);
    for (const std::span<char> pages : std::exchange(mapped_, {}))
      madvise(pages.data(), pages.size(), MADV_DONTNEED);
  }

  std::optional<FatalError> fatal_error(Stream idle) const override {
    // The program may have destroyed a context of its own, and its handle would then dangle.
    if (!context_.primary && !is_current()) return std::nullopt;
    const ContextScope scope(this);
    const OutsideCapture outside_capture(*this);
    unsigned long long id = 0;
    Error error = driver().context_id(nullptr, &id);
    // If the program has reset the device, the context has a new id and our stream is gone.
    if (is_current()) error = driver().query_stream(idle);
    if (!ends_a_context(error)) return std::nullopt;
    return FatalError{error, check(error, "a kernel").message()};
  }

  Kernel kernel(std::string_view name) const override {
    if (context_.owner != nullptr) return context_.owner->kernel(name);
    const auto found = kernels_.find(name);
    return found != kernels_.end() ? found->second : nullptr;
  }

  Result<void*> allocate(size_t bytes, const char* doing) const override {
    void* data = nullptr;
    TG_TRY(check(driver().allocate(&data, bytes), doing));
    return data;
  }

  void free(void* data) const override { driver().free(data); }

  void* allocate_async(size_t bytes, Stream stream) const override {
    void* data = nullptr;
    return driver().allocate_async(&data, bytes, stream) == 0 ? data : nullptr;
  }

  void free_async(void* data, Stream stream) const override { driver().free_async(data, stream); }

  Status copy_async(void* to, const void* from, size_t bytes, Stream stream) const override {
    return check(driver().copy_async(to, from, bytes, stream), "copying");
  }

  Status fill_async(void* data, uint8_t byte, size_t bytes, Stream stream,
                    const char* doing) const override {
    return check(driver().fill_async(data, byte, bytes, stream), doing);
  }

  // We map the pages ourselves, because memory from the driver would be freed with the context.
  Result<MappedMemory> map_host_memory(size_t bytes, const char* doing) const override {
    void* host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (host == MAP_FAILED) return Status(Code::out_of_memory, text("{} failed", doing));
    // After a fork, copy-on-write could give us other pages than the ones that the GPU writes to.
    madvise(host, bytes, MADV_DONTFORK);
    void* device = nullptr;
    Status status = check(driver().register_host(host, bytes, kRegisterPortableMapped), doing);
    if (status.ok()) status = check(driver().mapped_address(&device, host, 0), doing);
    if (!status.ok()) {
      munmap(host, bytes);
      return status;
    }
    const std::lock_guard lock(mutex_);
    mapped_.emplace_back(static_cast<char*>(host), bytes);
    if (const Result<size_t> size = allocation_size(host); size.ok() && *size > 0)
      registered_ = host;
    return MappedMemory{static_cast<char*>(host), static_cast<char*>(device)};
  }

  std::optional<int64_t> bytes_after(const void* data) const override {
    constexpr std::array kAttributes = {kPointerRangeStart, kPointerRangeSize};
    uintptr_t start = 0;
    size_t size = 0;
    std::array<void*, 2> values = {&start, &size};
    // The driver gives zeros for memory that it does not know, which a kernel may still reach.
    if (driver().pointer_attributes(2, kAttributes.data(), values.data(), data) != 0 || size == 0)
      return std::nullopt;
    return static_cast<int64_t>(start + size - reinterpret_cast<uintptr_t>(data));
  }

  Result<Stream> create_stream(Priority priority, const char* doing) const override {
    constexpr int kHighest = -100;  // The driver clamps it to the range that the GPU has.
    Stream stream = nullptr;
    TG_TRY(check(priority == Priority::highest
                     ? driver().create_priority_stream(&stream, kStreamNonBlocking, kHighest)
                     : driver().create_stream(&stream, kStreamNonBlocking),
                 doing));
    return stream;
  }

  void destroy_stream(Stream stream) const override { driver().destroy_stream(stream); }

  Status synchronize(Stream stream, const char* doing) const override {
    return check(driver().synchronize(stream), doing);
  }

  std::optional<uint64_t> stream_id(Stream stream) const override {
    unsigned long long id = 0;
    if (driver().stream_id(stream, &id) != 0) return std::nullopt;
    return id;
  }

  Result<Event> create_event(Timing timing, const char* doing) const override {
    Event event = nullptr;
    TG_TRY(check(driver().create_event(&event, timing == Timing::on ? 0 : kEventNoTiming), doing));
    return event;
  }

  void destroy_event(Event event) const override { driver().destroy_event(event); }

  Status record(Event event, Stream stream, const char* doing) const override {
    return check(driver().record_event(event, stream), doing);
  }

  Status order_after(Event event, Stream stream, const char* doing) const override {
    return check(driver().stream_wait_event(stream, event, 0), doing);
  }

  bool has_passed(Event event) const override { return driver().query_event(event) == 0; }

  Result<double> elapsed_ns(Event start, Event stop) const override {
    float milliseconds = 0;
    TG_TRY(check(driver().elapsed_ms(&milliseconds, start, stop), "timing"));
    return 1e6 * milliseconds;
  }

  // If the query fails, the stream counts as being captured in a graph, which is the safe
  // assumption.
  uint64_t capture_id(Stream stream) const override {
    int status = 0;
    uint64_t id = 0;
    const Error error =
        driver().capture_info(stream, &status, &id, nullptr, nullptr, nullptr, nullptr);
    return error != 0 || status != 0 ? id + 1 : 0;
  }

  GraphLifetime lifetime_of_capture(Stream stream) const override {
    constexpr int kActive = 1;
    int status = 0;
    uint64_t id = 0;
    GraphTemplate graph = nullptr;
    if (driver().capture_info(stream, &status, &id, &graph, nullptr, nullptr, nullptr) != 0 ||
        status != kActive) {
      return {};
    }
    const std::lock_guard lock(mutex_);
    if (last_capture_ != id) last_lifetime_ = GraphLifetime(flag_for_end_of(graph));
    last_capture_ = id;
    return last_lifetime_;
  }

  Result<Graph> capture(Stream stream, const std::function<Status()>& enqueue) const override {
    GraphTemplate nodes = nullptr;
    TG_TRY(check(driver().begin_capture(stream, kCaptureGlobal), "starting a graph"));
    const Status enqueued = enqueue();
    TG_TRY(check(driver().end_capture(stream, &nodes), "capturing a graph"));
    const std::shared_ptr<void> owned_nodes(nodes, driver().destroy_graph);
    TG_TRY(enqueued);
    GraphExec graph = nullptr;
    TG_TRY(check(driver().instantiate(&graph, nodes, 0), "building a graph"));
    return Graph(graph, driver().destroy_graph_exec);
  }

  Status replay(const Graph& graph, Stream stream) const override {
    return check(driver().launch_graph(static_cast<GraphExec>(graph.get()), stream),
                 "replaying a graph");
  }

 private:
  Status launch_untyped(Kernel kernel, const Grid& grid, Stream stream,
                        const void* argument) const override {
    std::array<LaunchAttribute, 2> attributes{};
    unsigned count = 0;
    if (grid.cluster > 1)
      attributes[count++] = {kLaunchCluster, {static_cast<unsigned>(grid.cluster), 1, 1}};
    if (grid.dependent_launch && properties().has.dependent_launch)
      attributes[count++] = {kLaunchDependent, {1}};
    const LaunchConfig config{.grid = {static_cast<unsigned>(grid.blocks), 1, 1},
                              .block = {static_cast<unsigned>(grid.threads), 1, 1},
                              .shared_bytes = static_cast<unsigned>(grid.shared_bytes),
                              .stream = stream,
                              .attributes = attributes.data(),
                              .attribute_count = count};
    void* arguments = const_cast<void*>(argument);
    return check(driver().launch(&config, kernel, &arguments, nullptr), "launching a kernel");
  }

  void* make_current() const override {
    Context previous = nullptr;
    driver().current_context(&previous);
    if (previous != context_.handle) driver().set_context(context_.handle);
    return previous;
  }

  void restore_context(void* previous) const override {
    if (previous != context_.handle) driver().set_context(static_cast<Context>(previous));
  }

  int relax_capture_mode() const override {
    int mode = kCaptureRelaxed;
    driver().swap_capture_mode(&mode);
    return mode;
  }

  void restore_capture_mode(int previous) const override { driver().swap_capture_mode(&previous); }

  ContextInfo context_;
  Kernels kernels_;

  mutable std::mutex mutex_;
  mutable std::vector<std::span<char>> mapped_;
  mutable const void* registered_ = nullptr;  // Mapped memory that the driver was seen to know.
  // The calls of one capture share a lifetime.
  mutable std::optional<uint64_t> last_capture_;
  mutable GraphLifetime last_lifetime_;
};

}  // namespace

std::unique_ptr<const Device> make_device(DeviceProperties properties, const ContextInfo& context,
                                          Kernels kernels) {
  return std::make_unique<CudaDevice>(std::move(properties), context, std::move(kernels));
}

}  // namespace tg::cuda
