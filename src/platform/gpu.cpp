#include "platform/gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "platform/kernel_images.h"
#include "platform/library.h"

namespace tg {
namespace {

using cuda::check;
using cuda::driver;

Result<const truegemm_kernel_image*> find_images() {
  const auto library = Library::open(own_library_path("libtruegemm_cuda.so"));
  if (!library.ok()) {
    return unsupported("truegemm was built without nvcc, or its kernels were not installed ({})",
                       library.status().message());
  }
  const auto list = library->find<decltype(truegemm_kernel_images)>("truegemm_kernel_images");
  const char* version = "unknown";
  const truegemm_kernel_image* images = list != nullptr ? list(&version) : nullptr;
  if (std::string_view(version) != TG_VERSION) {
    return unsupported("{} is version {}, not {}", library->path(), version, TG_VERSION);
  }
  return images;
}

Result<cuda::Context> bound_context() {
  cuda::Context context = nullptr;
  TG_TRY(check(driver().current_context(&context), "finding the CUDA context"));
  if (context != nullptr) return context;
  TG_TRY(check(driver().primary_context(&context, 0), "opening GPU 0"));
  TG_TRY(check(driver().set_context(context), "opening GPU 0"));
  return context;
}

bool is_primary_context(cuda::Context context, int ordinal) {
  unsigned flags = 0;
  int active = 0;
  // To retain one that is not active would create it.
  if (driver().primary_state(ordinal, &flags, &active) != 0 || active == 0) return false;
  cuda::Context primary = nullptr;
  if (driver().primary_context(&primary, ordinal) != 0) return false;
  driver().release_primary(ordinal);
  return context == primary;
}

}  // namespace

Result<GpuProperties> gpu_properties(int ordinal) {
  TG_TRY(cuda::load_driver());
  std::array<char, 256> name{};
  TG_TRY(check(driver().device_name(name.data(), name.size(), ordinal), "naming the GPU"));
  GpuProperties gpu{.name = name.data(), .ordinal = ordinal};
  TG_TRY(check(driver().device_address(name.data(), name.size(), ordinal), "naming the GPU"));
  gpu.address = name.data();
  int memory_khz = 0;
  int bus_bits = 0;
  for (const auto& [field, attribute] : {std::pair{&gpu.major, cuda::kDeviceMajor},
                                         {&gpu.minor, cuda::kDeviceMinor},
                                         {&gpu.sm_count, cuda::kDeviceSmCount},
                                         {&memory_khz, cuda::kDeviceMemoryKhz},
                                         {&bus_bits, cuda::kDeviceBusBits},
                                         {&gpu.block_shared_bytes, cuda::kDeviceSharedBytesOptIn},
                                         {&gpu.l2_bytes, cuda::kDeviceL2Bytes}}) {
    TG_TRY(check(driver().device_attribute(field, attribute, ordinal), "describing the GPU"));
  }
  // Two transfers a cycle. A GPU that does not say is taken for a small one.
  gpu.bytes_per_ns = std::max(2e-6 * memory_khz * bus_bits / 8, 100.0);
  return gpu;
}

Result<const Gpu*> Gpu::current() {
  TG_TRY(cuda::load_driver());
  const Result<cuda::Context> context = bound_context();
  TG_TRY(context);
  // A context's address comes back after a device reset; its id never does.
  unsigned long long id = 0;
  TG_TRY(check(driver().context_id(*context, &id), "identifying the CUDA context"));

  static std::mutex mutex;
  static auto& known = *new std::map<unsigned long long, Result<const Gpu*>>;
  const std::lock_guard lock(mutex);
  const auto found = known.find(id);
  return (found != known.end() ? found : known.emplace(id, create(*context, id)).first)->second;
}

bool Gpu::is_current() const {
  unsigned long long id = 0;
  return driver().context_id(nullptr, &id) == 0 && id == id_;
}

Result<const Gpu*> Gpu::create(cuda::Context context, uint64_t id) {
  const auto images = find_images();
  TG_TRY(images);
  int ordinal = 0;
  TG_TRY(check(driver().context_device(&ordinal), "finding the context's GPU"));
  const Result<GpuProperties> properties = gpu_properties(ordinal);
  TG_TRY(properties);

  auto gpu = std::make_unique<Gpu>(*properties);
  gpu->context_ = context;
  gpu->id_ = id;
  const OutsideCapture outside_capture;
  gpu->primary_ = is_primary_context(context, ordinal);
  for (const truegemm_kernel_image* image = *images; image->fatbin != nullptr; ++image) {
    if (image->hopper_only == 0 || properties->hopper()) TG_TRY(gpu->load_kernels(image->fatbin));
  }
  return gpu.release();
}

Status Gpu::load_kernels(const void* image) {
  constexpr const char* kDoing = "loading truegemm's kernels";
  cuda::Module module = nullptr;
  unsigned count = 0;
  TG_TRY(check(driver().load_module(&module, image), kDoing));
  TG_TRY(check(driver().function_count(&count, module), kDoing));
  std::vector<cuda::Function> functions(count);
  TG_TRY(check(driver().list_functions(functions.data(), count, module), kDoing));
  for (cuda::Function function : functions) {
    const char* name = nullptr;
    int taken = 0;
    TG_TRY(check(driver().load_function(function), kDoing));
    TG_TRY(check(driver().function_name(&name, function), kDoing));
    TG_TRY(check(driver().function_attribute(&taken, cuda::kFunctionStaticSharedBytes, function),
                 kDoing));
    TG_TRY(check(driver().set_function_attribute(function, cuda::kFunctionDynamicSharedBytes,
                                                 properties_.block_shared_bytes - taken),
                 kDoing));
    kernels_.emplace(name, function);
  }
  return {};
}

cuda::Function Gpu::kernel(std::string_view name) const {
  const auto found = kernels_.find(name);
  return found != kernels_.end() ? found->second : nullptr;
}

Status launch_erased(cuda::Function kernel, const Grid& grid, cuda::Stream stream, void* argument) {
  std::array<cuda::LaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (grid.cluster > 1) {
    attributes[count++] = {cuda::kLaunchCluster, {static_cast<unsigned>(grid.cluster), 1, 1}};
  }
  if (grid.overlap) attributes[count++] = {cuda::kLaunchOverlap, {1}};
  const cuda::LaunchConfig config{.grid = {static_cast<unsigned>(grid.blocks), 1, 1},
                                  .block = {static_cast<unsigned>(grid.threads), 1, 1},
                                  .shared_bytes = static_cast<unsigned>(grid.shared_bytes),
                                  .stream = stream,
                                  .attributes = attributes.data(),
                                  .attribute_count = count};
  return check(driver().launch(&config, kernel, &argument, nullptr), "launching a kernel");
}

// Our own mapping, not the driver's, which would go with the context.
Result<MappedMemory> map_host_memory(size_t bytes, const char* doing) {
  void* host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (host == MAP_FAILED) return Status(Code::out_of_memory, text("{} failed", doing));
  // After a fork, copy-on-write could part our pages from the ones that the GPU writes.
  madvise(host, bytes, MADV_DONTFORK);
  void* device = nullptr;
  Status status = check(driver().register_host(host, bytes, cuda::kRegisterPortableMapped), doing);
  if (status.ok()) status = check(driver().mapped_address(&device, host, 0), doing);
  if (status.ok()) return MappedMemory{static_cast<char*>(host), static_cast<char*>(device)};
  munmap(host, bytes);
  return status;
}

Status zero_now(void* on_device, size_t bytes, const char* doing) {
  cuda::Stream stream = nullptr;
  TG_TRY(check(driver().create_stream(&stream, cuda::kStreamNonBlocking), doing));
  Status status = check(driver().fill_async(on_device, 0, bytes, stream), doing);
  if (status.ok()) status = check(driver().synchronize(stream), doing);
  driver().destroy_stream(stream);
  return status;
}

uint64_t capture_id(cuda::Stream stream) {
  int status = 0;
  uint64_t id = 0;
  const cuda::Error error =
      driver().capture_info(stream, &status, &id, nullptr, nullptr, nullptr, nullptr);
  return error != 0 || status != 0 ? id + 1 : 0;
}

ContextScope::ContextScope(const Gpu* gpu) {
  if (gpu == nullptr) return;
  driver().current_context(&previous_);
  switched_ = previous_ != gpu->context();
  if (switched_) driver().set_context(gpu->context());
}

ContextScope::~ContextScope() {
  if (switched_) driver().set_context(previous_);
}

}  // namespace tg
