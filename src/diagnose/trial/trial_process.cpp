// The child's side of trials. It loads the library, runs each step of the Request, judges the
// outputs, and reports to the parent as it goes. trial.h describes the protocol.
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <latch>
#include <set>
#include <thread>

#include "backends/cublas/common.h"
#include "diagnose/files/capture_file.h"
#include "diagnose/trial/blas_call.h"
#include "diagnose/trial/child.h"
#include "diagnose/trial/experiment.h"
#include "diagnose/trial/gpu_routine_caller.h"
#include "diagnose/trial/runtimes.h"
#include "diagnose/trial/trial_workload.h"
#include "platform/file.h"
#include "platform/log.h"
#include "platform/process.h"

namespace tg::diagnose {
namespace {

using Workloads = std::vector<std::unique_ptr<TrialWorkload>>;

void send(TrialMessage message, std::string_view words = "") {
  message.text_size = words.size();
  std::string bytes(reinterpret_cast<const char*>(&message), sizeof message);
  if (!write_all(Child::kDescriptor, bytes.append(words))) _exit(1);
}

template <typename Value>
void send_fact(std::string_view name, const Value& value) {
  send({TrialMessage::fact}, text("{} {}", name, value));
}

Status confine_to(const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  if (sched_setaffinity(0, sizeof set, &set) == 0) return {};
  return unsupported("it cannot be pinned: {}", errno_text());
}

// An output's hash includes this, because the same output can be right for one step and wrong for
// another. For example, a sum that loses its last term is right for a smaller k.
uint64_t hash_of(const Step& step) {
  const auto& [p, alpha, beta, output_scale] = step.spec;
  std::string words =
      text("{} {} {} {} {} {} {} {}", shape_text(p.m, p.n, p.k, p.batch),
           static_cast<int>(step.routine), step.uses_capture, static_cast<int>(p.compute),
           p.narrow_reduction, static_cast<int>(p.activation), alpha.re, beta.re);
  for (const auto operand : kOperandOf) {
    const Operand& o = p.*operand;
    words += text(" {} {} {} {} {} {}", info(o.type).name, o.row_stride, o.col_stride, o.alignment,
                  o.conjugate, static_cast<int>(o.fill));
  }
  if (!step.is_product())
    words += to_text(Step{.spec = step.spec,
                          .routine = step.routine,
                          .form = step.form,
                          .gpu_symbol = step.gpu_symbol});
  return std::hash<std::string>()(words);
}

// A short call seldom overlaps another, so each caller makes many. If an output differs from the
// first, it is the one that is left to be judged.
Status run_burst(TrialWorkload& workload, int calls) {
  TG_TRY(workload.run());
  const std::string first(calls > 1 ? workload.output() : "");
  for (int call = 1; call < calls && workload.output() == first; ++call) {
    TG_TRY(workload.reset());
    TG_TRY(workload.run());
  }
  return {};
}

// All callers start at the same moment.
Status run_together(const Workloads& workloads, int burst) {
  if (workloads.size() == 1) return workloads[0]->run();
  std::vector<Status> statuses(workloads.size());
  std::latch start(std::ssize(workloads));
  std::vector<std::thread> threads;
  threads.reserve(workloads.size());
  for (size_t i = 0; i < workloads.size(); ++i) {
    threads.emplace_back([&, i] {
      start.arrive_and_wait();
      statuses[i] = run_burst(*workloads[i], burst);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Status& status : statuses) TG_TRY(status);
  return {};
}

class TrialProcess {
 public:
  explicit TrialProcess(Request request)
      : request_(std::move(request)),
        setup_(request_.setup),
        judged_(request_.known_right.begin(), request_.known_right.end()) {}

  void run() {
    if (const Status opened = open(); !opened.ok())
      return send({TrialMessage::skipped}, opened.message());
    const double deadline = seconds_now() + request_.seconds;
    for (const Step& step : request_.steps) {
      send({TrialMessage::step});
      if (const Status status = run_step(step); !status.ok()) {
        send({TrialMessage::skipped}, status.message());
        // A GPU error leaves the context unusable for the remaining steps.
        if (status.code() == Code::device_error) break;
      }
      if (seconds_now() > deadline) break;
    }
    // The runtimes are listed last, because MKL loads its own only at the first call.
    for (const std::string& path : runtimes_among(loaded_libraries())) send_fact("runtime", path);
  }

 private:
  Status open() {
    if (!setup_.cores.empty()) TG_TRY(confine_to(setup_.cores));
    sched_getaffinity(0, sizeof affinity_, &affinity_);
    for (const std::string& runtime : setup_.runtimes) {
      void* handle = dlopen(runtime.c_str(), RTLD_NOW | RTLD_GLOBAL);
      if (handle == nullptr) send_fact("missing", runtime);
      void* start = handle != nullptr ? dlsym(handle, "omp_get_max_threads") : nullptr;
      if (start != nullptr) reinterpret_cast<int (*)()>(start)();
    }
    if (setup_.gpu >= 0) return open_gpu();
    if (setup_.backend.empty()) return open_blas();
    send_fact("library", text("truegemm {} " TG_VERSION, setup_.backend));
    return {};
  }

  Status open_blas() {
    // Load the library directly first, as a program would. The backends' loader would choose MKL's
    // threading layer.
    const Result<Library> library = Library::open(setup_.library);
    TG_TRY(library);
    if (library->address_of("cusolverGetProperty") != nullptr) {
      send_fact("memory", "device");
      send_fact("backend", kCusolver);
      return {};
    }
    if (library->address_of("cublasGetProperty") != nullptr ||
        library->address_of("cublasLtGetProperty") != nullptr) {
      send_fact("memory", "device");
      send_fact("library", cublas::version_of(*library));
      send_fact("backend", cublas::Classic::in(*library).ok() ? "cublas" : "cublaslt");
      return {};
    }
    const auto recognised = blas::library_at(setup_.library);
    TG_TRY(recognised);
    const auto& [vendor, found] = *recognised;
    blas_ = found;
    onednn_ = vendor == blas::Vendor::onednn;
    if (setup_.threads > 0 &&
        blas::identify(found.library, found.spelling).threads != setup_.threads)
      blas::set_threads(found.library, found.spelling, setup_.threads);
    const Prepared plan = prepare("", Step(), plain_problem(Type::f32, 8, 8, 8, Memory::host), {});
    const Identity identity =
        plan.ok() ? (*plan)->identity() : blas::identify(found.library, found.spelling);
    send_fact("library", identity.library);
    send_fact("kernel", identity.kernel);
    send_fact("threads", identity.threads);
    send_fact("configuration", blas::configuration_of(found.library, found.spelling));
    // OpenBLAS calls a build without threads of its own sequential.
    auto* const parallel = found.library.find<int()>(found.spelling.of("openblas_get_parallel"));
    if (parallel != nullptr && parallel() == 0) send_fact("serial", true);
    send_fact("prefix", found.spelling.prefix);
    send_fact("suffix", found.spelling.suffix);
    send_fact("integer_bits", found.ilp64 ? 64 : 32);
    void* fortran = found.library.address_of(found.spelling.of("sgemm_"));
    send_fact("interface", fortran != nullptr ? "fortran" : "cblas");
    const auto file = Library::holding(fortran);
    const bool bare = setup_.library.find('/') == std::string::npos;
    send_fact("path", bare && file.ok() ? file->path() : setup_.library);
    return {};
  }

  Status open_gpu() const {
    std::string name = text("truegemm {} " TG_VERSION, setup_.backend);
    if (setup_.backend == kCusolver) {
      const Result<Library> library =
          library_of(kSymbols[static_cast<size_t>(SymbolIndex::cusolverDnSgetrf)], setup_.library);
      TG_TRY(library);
      name = cublas::cusolver_version_of(*library);
      send_fact("path", library->path());
    } else if (!setup_.library.empty()) {
      TG_TRY(cublas::adopt_library(setup_.library));
    }
    if (setup_.backend.starts_with("cublas")) {
      const Result<Library> library =
          cublas::open_library(setup_.backend == "cublas" ? "libcublas" : "libcublasLt");
      TG_TRY(library);
      name = cublas::version_of(*library);
      send_fact("path", library->path());
    }
    send_fact("library", name);
    if (request_.steps.empty()) return {};
    return Device::open(setup_.gpu).status();
  }

  Prepared prepare(std::string_view name, const Step& step, const Problem& problem,
                   Limits limits) const {
    if (name.empty() && !blas_) return unsupported("it is not a library for the CPU");
    if (name.empty() && onednn_ && step.routine != Routine::gemm)
      return unsupported("{}", kLacksRoutine);
    if (name.empty() && !onednn_) return prepare_routine(*blas_, problem, step.routine);
    const Result<const Backend*> backend = find_backend(name.empty() ? "onednn" : name);
    TG_TRY(backend);
    limits.libraries = setup_.library;
    limits.solution = step.solution;
    if (name == setup_.backend) limits.threads = setup_.threads;
    return (*backend)->prepare(problem, limits);
  }

  Status load_capture(const Step& step) {
    if (captured_ || !step.uses_capture) return {};
    Result<LoadedCapture> captured = read_capture(setup_.capture);
    TG_TRY(captured);
    captured_ = std::move(*captured);
    return {};
  }

  Values values_for(const Step& step) {
    if (!step.uses_capture) return random_value;
    return [this](int tensor, const Position& at) { return captured_->value(tensor, at); };
  }

  // Returns operands with A and alpha negated, or only A in a rank-k update. Their product is
  // unchanged, but a library that mixes up the buffers of concurrent callers now gets it wrong.
  static TestProblem negated(ProductSpec spec, const Values& values) {
    const Problem& p = spec.problem;
    if (is_integer(p.a.type)) return TestProblem::make(spec, values);
    if (p.d.fill == Fill::full) spec.alpha = Number() - spec.alpha;
    return TestProblem::make(spec, [&](int tensor, const Position& at) {
      return tensor == Excerpt::kA ? Number() - values(tensor, at) : values(tensor, at);
    });
  }

  Status make_workloads(const Step& step, Workloads& callers, Workloads& control) {
    const auto add = [](Workloads& list, WorkloadResult made) {
      if (made.ok()) list.push_back(std::move(*made));
      return made.status();
    };
    TG_TRY(load_capture(step));
    if (!step.is_product()) {
      if (!blas_ && step.gpu_symbol < 0) return unsupported("{}", kLacksRoutine);
      const CapturedRoutine* const inputs = step.uses_capture ? &*captured_->routine : nullptr;
      for (int caller = 0; caller < step.callers; ++caller) {
        TG_TRY(add(callers, step.gpu_symbol >= 0
                                ? gpu_routine_workload(setup_.library, step, inputs, caller)
                                : routine_workload(*blas_, step, inputs, caller)));
      }
      return {};
    }

    const Values values = values_for(step);
    if (!expected_ || expected_hash_ != hash_of(step))
      expected_ =
          std::make_unique<ExpectedProduct>(ExpectedProduct{TestProblem::make(step.spec, values)});
    expected_hash_ = hash_of(step);
    const auto in = [&](std::string_view name, const Step& how) -> MakePlan {
      return [this, name, how](const Problem& problem, const Limits& limits) {
        return prepare(name, how, problem, limits);
      };
    };
    const std::string_view name =
        step.backend >= 0 ? backends()[step.backend].name : std::string_view(setup_.backend);
    const TestProblem other = step.callers > 1 ? negated(step.spec, values) : TestProblem();
    for (int caller = 0; caller < step.callers; ++caller) {
      TG_TRY(add(callers, product_workload(caller % 2 == 0 ? expected_->test_problem : other,
                                           *expected_, in(name, step), step.repair)));
    }
    const std::string_view control_name = control_for(name, step.spec.problem);
    if (!step.control || control_name.empty()) return {};
    return add(control,
               product_workload(expected_->test_problem, *expected_, in(control_name, {}), false));
  }

  Status run_once(const Step& step, const Workloads& workloads, bool of_control) {
    for (const auto& workload : workloads) TG_TRY(workload->reset());
    send({TrialMessage::calling, of_control});
    const double start = seconds_now();
    const Status status = run_together(workloads, step.burst);
    const double seconds = seconds_now() - start;
    if (status.code() == Code::device_error) {
      send({TrialMessage::error, of_control}, status.message());
      _exit(0);
    }
    send({TrialMessage::returned});
    TG_TRY(status);
    for (const auto& workload : workloads) {
      TrialMessage message{TrialMessage::result, of_control};
      message.hash = hash_of(step) ^ std::hash<std::string_view>()(workload->output());
      message.seconds = seconds;
      message.judged = judged_.insert(message.hash).second;
      if (message.judged) {
        const Result<Assessment> assessment = workload->assess();
        if (!assessment.ok()) judged_.erase(message.hash);
        TG_TRY(assessment);
        message.assessment = *assessment;
      }
      send(message);
    }
    return {};
  }

  Status run_step(const Step& step) {
    sched_setaffinity(0, sizeof affinity_, &affinity_);
    if (step.core >= 0) TG_TRY(confine_to({step.core}));
    Workloads callers;
    Workloads control;
    TG_TRY(make_workloads(step, callers, control));
    // A library that spin-waits with more threads than cores is very slow even on the smallest
    // call, so the time for reaching min_repeats is limited too.
    constexpr double kGraceSeconds = 0.4;
    const double deadline = seconds_now() + step.seconds;
    for (int repeat = 0; repeat < step.repeats; ++repeat) {
      if (repeat >= 2 && seconds_now() > deadline + (repeat < step.min_repeats ? kGraceSeconds : 0))
        break;
      TG_TRY(run_once(step, callers, false));
      if (!control.empty()) TG_TRY(run_once(step, control, true));
    }
    return {};
  }

  Request request_;
  const Setup& setup_;
  std::set<uint64_t> judged_;
  cpu_set_t affinity_{};
  std::optional<blas::FoundLibrary> blas_;
  bool onednn_ = false;
  std::optional<LoadedCapture> captured_;
  // It is kept because the next step often has the same product.
  std::unique_ptr<ExpectedProduct> expected_;
  uint64_t expected_hash_ = 0;  // hash_of() the step that expected_ was made for.
};

}  // namespace

Status serve_trial() {
  const bool has_parent_pipe = fcntl(Child::kDescriptor, F_SETFD, FD_CLOEXEC) == 0;
  const Result<std::string> input =
      read_file(has_parent_pipe ? "/proc/self/fd/0" : "/dev/null", 64 * kMiB);
  TG_TRY(input);
  Result<Request> request = decode_request(*input);
  TG_TRY(request);
  // A hung child must not outlive the parent, and crashes must not fill the disk with core dumps.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  TrialProcess process(std::move(*request));
  process.run();
  send({TrialMessage::done});
  _exit(0);  // A library's exit handlers may hang too.
}

}  // namespace tg::diagnose
