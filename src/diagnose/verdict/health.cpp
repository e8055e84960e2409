#include "diagnose/verdict/health.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "bench/case.h"
#include "diagnose/trial/child.h"
#include "diagnose/verdict/survey.h"

namespace tg::diagnose {
namespace {

// The odd sizes exercise partial tiles. A GPU's output has more tiles than the GPU has SMs.
constexpr Sizes kOnCore = {131, 125, 135};
constexpr Sizes kOnGpu = {2048, 2048, 128};
constexpr Type kBlasTypes[] = {Type::f32, Type::f64, Type::c64, Type::c128};
constexpr Type kAllTypes[] = {Type::f32, Type::f64,  Type::c64,  Type::c128, Type::bf16,
                              Type::f16, Type::e4m3, Type::e5m2, Type::i8};

Experiment product(Type type, const Sizes& sizes, Memory memory) {
  bench::Case kind{.m = sizes[0], .n = sizes[1], .k = sizes[2], .type = type};
  // Tensor cores take 8-bit operands only in this form, and no two of e5m2.
  kind.trans_a = size_of(type) == 1;
  if (type == Type::e5m2) kind.b_type = Type::e4m3;
  Step step{.spec = {kind.problem(memory)}, .control = false, .seconds = 0.02};
  return {text("{} gemm", info(type).name), step};
}

Subject own_kernels(const std::string& backend, const DeviceProperties* gpu = nullptr) {
  return {{.backend = backend, .gpu = gpu != nullptr ? gpu->ordinal : -1},
          {{{"library", text("truegemm's {} kernels", backend)},
            {"address", gpu != nullptr ? gpu->address : ""}}}};
}

const char* how_it_failed(const Experiment& experiment) {
  if (experiment.subject.worst.bad()) return "gave a wrong result in";
  return experiment.subject.hangs > 0 ? "hung in" : "crashed in";
}

// What the threads have found so far.
class Results {
 public:
  void add(const Subject& subject, const std::deque<Experiment>& experiments) {
    const std::lock_guard lock(mutex_);
    TestedSubject& tested = tested_[name_of(subject) + subject.setup.library];
    tested.subject = subject;
    for (const Experiment& each : experiments) {
      tested.stats.add(each.subject);
      if (!each.bad()) continue;
      failures_.insert(text("{} {} {}{}", name_of(subject), how_it_failed(each), each.name,
                            each.step.core >= 0 ? text(" on core {}", each.step.core) : ""));
    }
  }

  void add_gap(std::string what) {
    const std::lock_guard lock(mutex_);
    gaps_.insert(std::move(what));
  }

  void finish(std::string covered) {
    const std::lock_guard lock(mutex_);
    covered_ = std::move(covered);
    finished_.notify_all();
  }

  HealthResult wait(double seconds) {
    std::unique_lock lock(mutex_);
    if (!finished_.wait_for(lock, std::chrono::duration<double>(seconds),
                            [this] { return covered_.has_value(); }))
      gaps_.insert(text("the check did not finish in {:.3g} s", seconds));
    HealthResult result;
    int64_t trials = 0;
    for (const auto& [name, tested] : tested_) {
      result.tested.push_back(tested);
      trials += tested.stats.trials;
    }
    const std::set<std::string>& reasons = failures_.empty() ? gaps_ : failures_;
    if (reasons.empty()) {
      result.health = Health::good;
      result.reason = text("right in {} on {}", counted(trials, "trial"), covered_.value_or(""));
      return result;
    }
    result.health = failures_.empty() ? Health::unknown : Health::bad;
    result.reason = printable(*reasons.begin());
    if (reasons.size() > 1) result.reason += text(", and {} more", reasons.size() - 1);
    return result;
  }

 private:
  std::mutex mutex_;
  std::condition_variable finished_;
  std::map<std::string, TestedSubject> tested_;
  std::set<std::string> failures_;
  std::set<std::string> gaps_;
  std::optional<std::string> covered_;
};

class HealthCheck {
 public:
  HealthCheck(LibraryOptions options, double seconds, double call_timeout)
      : options_(std::move(options)), seconds_(seconds), call_timeout_(call_timeout) {}

  void run() {
    TrialRunner runner(call_timeout_);
    const Result<Installed> installed = find_installed(runner, options_);
    if (installed.ok()) libraries_ = installed->subjects;
    if (!installed.ok()) results.add_gap(installed.status().message());
    const std::vector<DeviceProperties> gpus = usable_gpus();
    const Result<int> count = Device::count();
    if (!count.ok() && gpus.empty() && access("/dev/nvidiactl", F_OK) == 0)
      results.add_gap("no GPU can be used: " + count.status().message());
    if (count.ok() && *count > std::ssize(gpus))
      results.add_gap(text("only {} of {} answer", gpus.size(), counted(*count, "GPU")));
    const std::vector<int> cores = usable_cores();
    {
      std::vector<std::jthread> of_gpus;
      of_gpus.reserve(gpus.size());
      for (const DeviceProperties& gpu : gpus) of_gpus.emplace_back([&] { check_gpu(gpu); });
      std::vector<std::jthread> of_cores;
      of_cores.reserve(cores.size());
      for (const int core : cores) of_cores.emplace_back([this, core] { check_core(core); });
      of_cores.clear();
      check_libraries(runner, static_cast<int>(cores.size()));
    }
    const int64_t online = sysconf(_SC_NPROCESSORS_ONLN);
    results.finish(text("{}{} and {}",
                        std::ssize(cores) < online ? text("{} of ", cores.size()) : "",
                        counted(std::max<int64_t>(online, std::ssize(cores)), "core"),
                        counted(gpus.size(), "GPU")));
  }

  Results results;

 private:
  void try_all(const Subject& subject, int threads, std::deque<Experiment>& experiments) {
    std::vector<Experiment*> pointers;
    pointers.reserve(experiments.size());
    for (Experiment& each : experiments) pointers.push_back(&each);
    Setup setup = subject.setup;
    setup.threads = threads;
    TrialRunner(call_timeout_).run(setup, pointers, seconds_);
    results.add(subject, experiments);
  }

  // A library may lack a type, but something must have run.
  void require(const Subject& subject, const std::deque<Experiment>& experiments, bool every_type) {
    const auto was_tried = [](const Experiment& each) { return each.subject.trials > 0; };
    const auto untried = std::ranges::find_if_not(experiments, was_tried);
    if (untried == experiments.end() ||
        (!every_type && std::ranges::any_of(experiments, was_tried)))
      return;
    results.add_gap(text("{} could not run {}: {}", name_of(subject), untried->name,
                         untried->skipped.empty() ? "no time was left" : untried->skipped));
  }

  void check_core(int core) {
    const auto check = [&](const Subject& subject, std::span<const Type> types, bool every_type) {
      std::deque<Experiment> experiments;
      for (const Type type : types)
        experiments.emplace_back(product(type, kOnCore, Memory::host)).step.core = core;
      try_all(subject, 1, experiments);
      require(subject, experiments, every_type);
    };
    check(own_kernels("cpu"), kAllTypes, true);
    for (const Subject& library : libraries_) {
      if (library.setup.gpu < 0) check(library, kBlasTypes, false);
    }
  }

  // Some faults need threads, and some are in only one routine.
  void check_libraries(TrialRunner& runner, int cores) {
    const double each = seconds_ / 6 / static_cast<double>(std::max<size_t>(libraries_.size(), 1));
    for (const Subject& library : libraries_) {
      if (library.setup.gpu >= 0) continue;
      Conclusion survey{library};
      // Few programs call gemmt, and the OpenBLAS of Ubuntu 24.04 rejects legal calls of it. That
      // would drain every node of a fleet.
      survey_routines(runner, each, survey, Routine::gemmt);
      results.add(library, survey.sweep);
      // A library may use all its threads only from 1024 up, which would take a slow one too long.
      for (const int64_t side : {256, 1024}) {
        std::deque<Experiment> threaded = {product(Type::f32, {side, side, 256}, Memory::host),
                                           product(Type::f64, {side, side, 256}, Memory::host)};
        try_all(library, std::max(cores, 2), threaded);
        if (threaded.back().subject.fastest > 0.005) break;
      }
    }
  }

  void check_gpu(const DeviceProperties& gpu) {
    const auto check = [&](const Subject& subject, bool every_type) {
      std::deque<Experiment> experiments;
      for (const Type type : kAllTypes)
        experiments.push_back(product(type, kOnGpu, Memory::device));
      if (subject.setup.backend.starts_with("cublas")) {
        Experiment& tf32 = experiments.emplace_back(product(Type::f32, kOnGpu, Memory::device));
        tf32.name = "tf32 gemm";
        tf32.step.spec.problem.compute = Compute::tf32;
        for (Experiment& each : experiments) {
          if (size_of(each.step.spec.problem.a.type) == 1)
            each.step.backend = backend_index("cublaslt");
        }
      }
      try_all(subject, 0, experiments);
      require(subject, experiments, every_type);
    };
    for (const Subject& library : libraries_) {
      if (library.setup.gpu == gpu.ordinal && library.setup.backend != kCusolver)
        check(library, false);
    }
    if (gpu.has.warpgroup_mma) check(own_kernels("hopper", &gpu), false);
    check(own_kernels("general", &gpu), true);
  }

  LibraryOptions options_;
  double seconds_;
  double call_timeout_;
  std::vector<Subject> libraries_;
};

}  // namespace

HealthResult check_health(const LibraryOptions& options, double seconds, double call_timeout) {
  const auto check = std::make_shared<HealthCheck>(options, seconds, call_timeout);
  // A driver that hangs cannot be interrupted, so the thread is left behind.
  std::thread([check] { check->run(); }).detach();
  return check->results.wait(seconds);
}

}  // namespace tg::diagnose
