#include "check/gpu/scanner.h"
#include "measure/machine.h"

namespace tg::measure {
namespace {

using cuda::check;
using cuda::driver;

// More than the host takes to queue one call of any backend.
constexpr int64_t kQueueingNs = 30'000;

template <typename Tag>
using Owned = std::unique_ptr<Tag, cuda::Error (*)(Tag*)>;

class DeviceMachine final : public Machine {
 public:
  DeviceMachine(const Gpu& gpu, std::unique_ptr<GpuScanner> scanner, bool graphs)
      : gpu_(gpu), scanner_(std::move(scanner)), graphs_(graphs) {}

  ~DeviceMachine() override {
    driver().destroy_event(start_);
    driver().destroy_event(stop_);
    driver().destroy_stream(stream_);
  }

  Status open() {
    TG_TRY(check(driver().create_stream(&stream_, cuda::kStreamNonBlocking), "creating a stream"));
    TG_TRY(check(driver().create_event(&start_, 0), "creating an event"));
    return check(driver().create_event(&stop_, 0), "creating an event");
  }

  Memory memory() const override { return Memory::device; }
  std::string name() const override { return gpu_.properties().name; }
  const Gpu* gpu() const override { return &gpu_; }
  cuda::Stream stream() const override { return stream_; }
  int64_t cold_bytes() const override { return int64_t{4} * gpu_.properties().l2_bytes; }

  Result<Buffer> allocate(size_t bytes) override {
    void* data = nullptr;
    if (bytes > 0) TG_TRY(check(driver().allocate(&data, bytes), "allocating GPU memory"));
    return Buffer(data, [](void* allocated) { driver().free(allocated); });
  }

  Status copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) TG_TRY(check(driver().copy_async(to, from, bytes, stream_), "copying"));
    return finish();
  }

  Status poison(void* data, size_t bytes) override {
    return bytes > 0 ? check(driver().fill_async(data, 0xff, bytes, stream_), "filling GPU memory")
                     : Status();
  }

  Status fill_random(const FillParams& fill) override {
    const Grid grid{.blocks = int64_t{8} * gpu_.properties().sm_count, .threads = 256};
    return launch(gpu_.kernel("truegemm_bench_fill"), grid, stream_, fill);
  }

  Result<std::vector<Sample>> sample(const Gemm& gemm, int count) override {
    std::vector<Sample> samples(count);
    const Result<Buffer> buffer = allocate(count * sizeof(Sample));
    TG_TRY(buffer);
    TG_TRY(launch(gpu_.kernel("truegemm_bench_sample"), {.blocks = count, .threads = 32}, stream_,
                  SampleParams{gemm, static_cast<Sample*>(buffer->get())}));
    TG_TRY(copy(samples.data(), buffer->get(), count * sizeof(Sample)));
    return samples;
  }

  Result<bool> all_finite(const Gemm& gemm) override {
    const GpuScanner::Slot slot = scanner_->acquire(stream_).value();
    TG_TRY(scanner_->after_call(slot, gemm, stream_));
    TG_TRY(finish());
    const GpuScanner::Progress progress = scanner_->progress(slot);
    scanner_->release(slot);
    return progress.scans == 1 && progress.faults == 0;
  }

  Result<double> time(int count, const Launcher& launch_one) override {
    const auto launch_all = [&]() -> Status {
      for (int i = 0; i < count; ++i) TG_TRY(launch_one(i));
      return {};
    };
    if (!graphs_) return time_behind_gate(count, count * kQueueingNs, launch_all);

    cuda::Graph graph = nullptr;
    cuda::GraphExec replay = nullptr;
    TG_TRY(check(driver().begin_capture(stream_, cuda::kCaptureGlobal), "starting a graph"));
    const Status captured = launch_all();
    TG_TRY(check(driver().end_capture(stream_, &graph), "capturing a graph"));
    const Owned<cuda::GraphTag> owned_graph(graph, driver().destroy_graph);
    TG_TRY(captured);
    TG_TRY(check(driver().instantiate(&replay, graph, 0), "building a graph"));
    const Owned<cuda::GraphExecTag> owned_replay(replay, driver().destroy_graph_exec);
    const auto run = [&] {
      return check(driver().launch_graph(replay, stream_), "replaying a graph");
    };
    TG_TRY(run());  // The first replay uploads it.
    return time_behind_gate(count, 10 * kQueueingNs, run);
  }

 private:
  Status finish() { return check(driver().synchronize(stream_), "running on the GPU"); }

  // The gate lets the host get ahead, so that we time the GPU and not the host.
  Result<double> time_behind_gate(int count, int64_t gate_ns, const std::function<Status()>& work) {
    float milliseconds = 0;
    TG_TRY(launch(gpu_.kernel("truegemm_bench_delay"), {}, stream_, DelayParams{gate_ns}));
    TG_TRY(check(driver().record_event(start_, stream_), "timing"));
    TG_TRY(work());
    TG_TRY(check(driver().record_event(stop_, stream_), "timing"));
    TG_TRY(finish());
    TG_TRY(check(driver().elapsed_ms(&milliseconds, start_, stop_), "timing"));
    return 1e6 * milliseconds / count;
  }

  const Gpu& gpu_;
  std::unique_ptr<GpuScanner> scanner_;
  bool graphs_;
  cuda::Stream stream_ = nullptr;
  cuda::Event start_ = nullptr;
  cuda::Event stop_ = nullptr;
};

}  // namespace

Result<std::unique_ptr<Machine>> Machine::device(bool graphs) {
  const Result<const Gpu*> gpu = Gpu::current();
  TG_TRY(gpu);
  auto scanner = GpuScanner::create(**gpu, {.device_bytes = 10 * kMiB});
  TG_TRY(scanner);
  auto machine = std::make_unique<DeviceMachine>(**gpu, std::move(*scanner), graphs);
  TG_TRY(machine->open());
  return machine;
}

}  // namespace tg::measure
