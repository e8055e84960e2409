#include "diagnose/verdict/replay.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/formula.h"
#include "core/routines.h"
#include "diagnose/judge/judge.h"
#include "diagnose/trial/blas_call.h"
#include "diagnose/trial/runtimes.h"
#include "diagnose/trial/vendors.h"
#include "diagnose/verdict/investigation.h"
#include "diagnose/verdict/non_finite.h"
#include "intercept/gpu_routine_reader.h"

namespace tg::diagnose {
namespace {

// The limit of a replay is three 4096 x 4096 matrices, which take about 1 GiB and a few seconds to
// judge.
constexpr double kMostElements = 3 * 0x1p24;
constexpr int64_t kMostThreads = 1024;

double elements_of(const std::array<int64_t, 4>& sizes) {
  const auto [m, n, k, batch] = sizes;
  const auto area = [](int64_t x, int64_t y) {
    return static_cast<double>(x) * static_cast<double>(y);
  };
  return static_cast<double>(batch) * (area(m, k) + area(k, n) + area(m, n));
}

// Returns a layout like `called` for a matrix of another size, with one stride of 1. Padding that
// is too large to allocate is reduced modulo 16, which keeps its effect on alignment.
Operand layout_like(Operand called, const MatrixSize& was, const MatrixSize& now, int64_t batch) {
  const bool by_columns = called.column_major();
  const int64_t lines = batch * std::max<int64_t>(by_columns ? now.cols : now.rows, 1);
  int64_t padding = std::max<int64_t>(
      std::abs(called.leading_dimension()) - (by_columns ? was.rows : was.cols), 0);
  if (padding > static_cast<int64_t>(kMostElements) / lines) padding %= 16;
  const Operand plain =
      matrix(called.type, (by_columns ? now.rows : now.cols) + padding, !by_columns);
  called.row_stride = by_columns ? 1 : std::max<int64_t>(plain.row_stride, 2);
  called.col_stride = plain.col_stride;
  called.alignment = std::max(called.alignment, size_of(part_type(called.type)));
  called.indirect = false;
  return called;
}

// Returns the thread count that the library reported. Failing that, it uses the recorded variables,
// and last this machine's core count.
int recorded_threads(const LoadedCapture& captured) {
  const std::vector<std::string> words = split(captured.finding.library_details, ' ');
  std::optional<int64_t> threads;
  if (words.size() > 1 && words.back().starts_with("thread"))
    threads = parse_integer(words[words.size() - 2]);
  for (const char* name : kThreadVariables) {
    if (!threads && captured.variables.contains(name))
      threads = parse_integer(captured.variables.at(name));
  }
  return static_cast<int>(
      std::clamp<int64_t>(threads.value_or(std::ssize(usable_cores())), 1, kMostThreads));
}

// Returns this machine's copy of the OpenMP runtime that a capture names. The system's folders are
// searched first, because conda's libgomp is an alias of LLVM's runtime and behaves differently.
std::string own_runtime(const std::string& recorded) {
  const char* name = runtime_at(recorded);
  for (const char* folder :
       {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"}) {
    std::string path = text("{}/{}", folder, name);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return name;
}

// Adds the capture's OpenMP runtimes to the setup, except those that the library loads itself.
void add_runtimes(const LoadedCapture& captured, Subject& subject) {
  std::set<std::string> kinds;
  for (const std::string& path : subject.facts.runtimes) kinds.insert(runtime_at(path));
  for (const std::string& path : runtimes_among(captured.libraries)) {
    if (kinds.insert(runtime_at(path)).second) subject.setup.runtimes.push_back(own_runtime(path));
  }
}

// Returns the installed library that best matches the capture: first by version, then by path, and
// then by GPU.
Result<Subject> choose_subject(TrialRunner& runner, const LoadedCapture& captured,
                               const LibraryOptions& options) {
  const Finding& finding = captured.finding;
  const bool on_gpu = captured.called.memory == Memory::device;
  const bool chosen = !options.libraries.empty() || !options.pythons.empty();
  const std::vector<std::string> words = split(finding.library + " ", ' ');
  const bool ours = !chosen && words[0] == "truegemm" && backend_index(words[1]) >= 0;
  if (ours && !on_gpu) return Subject{{.backend = words[1]}};

  LibraryOptions wanted = options;
  for (const std::string& file : blas::usual_files(blas::Vendor::onednn)) {
    if (!chosen && words[0] == "oneDNN" && runner.inspect({file}).failure.empty())
      wanted.libraries = {file};
  }
  const Result<Installed> installed = find_installed(runner, wanted);
  if (chosen) TG_TRY(installed);
  const auto fit = [&](const Subject& subject) {
    const LibraryFacts& facts = subject.facts;
    if ((subject.setup.gpu >= 0) != on_gpu) return 0;
    if ((subject.setup.backend == kCusolver) != finding.routine.starts_with(kCusolver)) return 0;
    const bool loaded = std::ranges::count(captured.libraries, facts["path"]) > 0;
    if (!chosen && !ours && facts.vendor() != words[0] && facts["library"] != finding.library)
      return 0;
    return 1 + (facts["library"] == finding.library ? 4 : 0) + (loaded ? 2 : 0) +
           (facts["address"] == finding.device ? 1 : 0);
  };
  Subject best;
  for (const Subject& subject : installed.ok() ? installed->subjects : std::vector<Subject>()) {
    if (best.facts.named.empty() ? fit(subject) > 0 : fit(subject) > fit(best)) best = subject;
  }
  if (best.facts.named.empty()) {
    if (chosen && on_gpu && !installed->subjects.empty() && installed->subjects[0].setup.gpu >= 0)
      return invalid("the call was of {}, which that library lacks", printable(finding.routine));
    if (chosen)
      return invalid("the call ran on a {}, and that library does not", on_gpu ? "GPU" : "CPU");
    std::string failures;
    for (const std::string& line : installed.ok() ? installed->absent : std::vector<std::string>())
      failures += line.starts_with(kCannotUse) ? text(" ({})", line) : "";
    return unsupported("{} is not installed here{}{}", printable(finding.library),
                       on_gpu ? ", or there is no GPU" : "", failures);
  }
  if (ours) best.setup.backend = words[1];
  if (!ours && on_gpu && finding.routine.find("Lt") != std::string::npos)
    best.setup.backend = "cublaslt";
  return best;
}

// Sets the subject up as the program had it, and lists the remaining differences under `unproven`.
void restore_conditions(TrialRunner& runner, const LoadedCapture& captured,
                        Conclusion& conclusion) {
  auto& [setup, facts] = conclusion.subject;
  std::vector<std::string>& unproven = conclusion.unproven;
  const bool same_cpu = captured.cpu == cpu_name();
  const Variables recorded = safe_variables(captured.variables, same_cpu);
  setup.variables.insert(recorded.begin(), recorded.end());
  if (setup.gpu < 0) {
    setup.threads = recorded_threads(captured);
    facts.runtimes = runner.inspect(setup).runtimes;
    add_runtimes(captured, conclusion.subject);
  }
  const LibraryFacts loaded = runner.inspect(setup);
  for (const auto& [name, value] : loaded.named) facts.named[name] = value;
  if (!recorded.empty())
    conclusion.evidence.push_back("replayed with the recorded " + assignments(recorded));

  if (facts["library"] != captured.finding.library) {
    unproven.push_back(text("the call ran in {}, and the replay in {}",
                            printable(captured.finding.library), printable(facts["library"])));
  }
  if (!same_cpu && setup.gpu < 0)
    unproven.push_back(text("the call ran on {}, and the replay on {}", captured.cpu, cpu_name()));
  if (setup.gpu >= 0) {
    unproven.emplace_back("the replay left the choice of algorithm to the library");
    if (facts["address"] != captured.finding.device)
      unproven.emplace_back("the replay ran on another GPU than the call");
  }
  if (!facts["missing"].empty()) {
    unproven.push_back(text("{} was loaded then, and is not installed here; --beside can name it",
                            printable(facts["missing"])));
  }
  std::vector<std::string> left_out;
  for (const auto& [name, value] : captured.variables) {
    const char* ours = std::getenv(name.c_str());
    const bool irrelevant = name.starts_with("TRUEGEMM_") || name.starts_with("LD_") ||
                            name.ends_with("_NUM_THREADS") || (ours != nullptr && value == ours);
    if (!irrelevant && !setup.variables.contains(name))
      left_out.push_back(printable(name.substr(0, 60)));
  }
  if (!left_out.empty()) {
    unproven.push_back(text("these recorded variables were not set; export any that you trust: {}",
                            shell_line(left_out)));
  }
}

// Returns whether the captured D is wrong. The finding is trusted if the call overwrote its C, or
// was not a product.
Result<bool> judge_the_capture(const LoadedCapture& captured, Conclusion& conclusion) {
  if (captured.routine) return !is_non_finite(captured.finding.fault.kind);
  const Gemm gemm = captured.kept.gemm();
  if (lost_c(gemm)) {
    conclusion.unproven.emplace_back(
        "the call overwrote its C, so the captured D cannot be judged");
    return !is_non_finite(captured.finding.fault.kind);
  }
  const Result<Judge> judge = Judge::of(gemm);
  TG_TRY(judge);
  Assessment a = judge->assess(gemm);
  if (!a.bad()) return false;
  const auto [batch, row, col] = captured.first;
  a.worst = {a.worst.batch + batch, a.worst.row + row, a.worst.col + col};
  for (const auto& [range, first] : {std::pair{&a.batches, batch}, {&a.rows, row}, {&a.cols, col}})
    *range = {range->begin + first, range->end + first};
  conclusion.evidence.push_back("in the capture, " + to_text(a));
  return true;
}

Step routine_step(const CapturedRoutine& captured) {
  const RoutineCall& call = captured.call;
  std::array<int64_t, 4> sizes = {call.m, call.n, std::max<int64_t>(call.k, 1), 1};
  // A dot product has no matrix, and a full U or V is square.
  const auto elements = [&] {
    const bool square =
        call.job == 'A' || call.right_job == 'A' || (call.side != 0 && !is_lapack(call.routine));
    const int64_t side = square ? std::max(sizes[0], sizes[1]) : 1;
    return is_dot(call.routine) ? static_cast<double>(sizes[1])
                                : elements_of(sizes) + elements_of({side, side, 0, 1});
  };
  while (elements() > kMostElements) *std::max_element(sizes.begin(), sizes.end()) /= 2;
  const auto [m, n, k, batch] = sizes;
  Step step{.spec = {plain_problem(call.type, is_dot(call.routine) ? 1 : m, n, k, Memory::host)},
            .routine = call.routine,
            .uses_capture = !captured.inputs.empty() &&
                            (call.k > 0 || !info(call.routine).has(&RoutineCall::k)),
            .repeats = 64,
            .min_repeats = 4,
            .form = call};
  // The remainder keeps the padding's effect on alignment.
  for_each_parameter(call, [&](const Parameter& parameter) {
    if (parameter.stride_name == nullptr) return;
    int64_t& stride = (step.form.*parameter.array).stride;
    stride = parameter.kind == Parameter::Kind::matrix
                 ? (stride - least_stride(call, parameter)) % 16
                 : (stride == 0 ? 1 : clamped<int64_t>(stride, -3, 3));
  });
  return step;
}

}  // namespace

Step step_for(const LoadedCapture& captured) {
  if (captured.routine) {
    Step step = routine_step(*captured.routine);
    step.spec.problem.memory = captured.called.memory;
    if (captured.called.memory == Memory::device)
      step.gpu_symbol =
          static_cast<int>(gpu_routine_named(captured.finding.routine) - kSymbols.data());
    return step;
  }
  const Problem& called = captured.called;
  Step step{.spec = captured.kept.spec, .uses_capture = true, .repeats = 64, .min_repeats = 4};
  Problem& p = step.spec.problem;
  std::array<int64_t, 4> sizes = {called.m, called.n, called.k, called.batch};
  if (called.grouped != Axis::none) sizes = {p.m, p.n, p.k, p.batch};
  // Halve the batch first, and then the largest size.
  while (elements_of(sizes) > kMostElements) {
    int64_t& size = sizes[3] > 1 ? sizes[3] : *std::max_element(sizes.begin(), sizes.end());
    size /= 2;
  }
  p.m = sizes[0];
  p.n = sizes[1];
  p.k = sizes[2];
  p.batch = sizes[3];

  // On a GPU every routine is replayed as a GEMM.
  const bool on_host = p.memory == Memory::host;
  if (on_host && called.d.fill != Fill::full && p.m == p.n)
    step.routine = called.d.hermitian ? Routine::herk : Routine::syrk;
  if (on_host && p.n == 1 && captured.finding.routine.ends_with("gemv"))
    step.routine = Routine::gemv;
  for (const int tensor : {Excerpt::kA, Excerpt::kB, Excerpt::kD}) {
    Operand& operand = p.*kOperandOf[tensor];
    operand = layout_like(called.*kOperandOf[tensor], matrix_size_of(called, tensor),
                          matrix_size_of(p, tensor), p.batch);
  }
  if (step.routine != Routine::syrk && step.routine != Routine::herk) p.d.fill = Fill::full;
  p.a.hermitian = p.b.hermitian = p.d.conjugate = false;
  p.d.hermitian = step.routine == Routine::herk;
  p.c = p.d;
  p.c.type = called.c.type;
  p.c.alignment = std::max(p.c.alignment, size_of(p.c.type));
  p = resized(p, sizes);
  fit_conjugates(p, step.routine);
  return step;
}

Result<Conclusion> diagnose_capture(TrialRunner& runner, const LoadedCapture& captured,
                                    const std::string& path, const LibraryOptions& options,
                                    double seconds) {
  if (captured.finding.of_operator) return explain_operator(captured.finding, path);
  Conclusion conclusion;
  const Result<bool> wrong = judge_the_capture(captured, conclusion);
  TG_TRY(wrong);
  if (!captured.whole())
    conclusion.unproven.emplace_back(
        captured.routine ? "the call's arrays were too large to capture"
                         : "the capture holds only the part of the call around the fault");
  // A finding of lost precision is replayed even if the capture looks right, because the Judge's
  // votes on precision are not the ones that the check took.
  if (!*wrong && captured.finding.fault.kind != Kind::precision_suspect) {
    explain_non_finite(captured, conclusion);
    return conclusion;
  }

  const Result<Subject> subject = choose_subject(runner, captured, options);
  if (subject.status().code() == Code::invalid_argument) return subject.status();
  if (!subject.ok()) {
    conclusion.cause = Cause::not_reproduced;
    conclusion.summary =
        text("the call was not replayed: {}. If you trust a copy, name it with --blas",
             subject.status().message());
    return conclusion;
  }
  conclusion.subject = *subject;
  conclusion.subject.setup.capture = path;
  restore_conditions(runner, captured, conclusion);
  const Step step = step_for(captured);
  if (captured.routine && captured.finding.shape.batch > 1)
    conclusion.unproven.emplace_back(
        "the replay is of the faulty matrix alone, and not of its whole batch");
  const Problem& p = step.spec.problem;
  if (step.flops() < (captured.routine ? captured.routine->call.flops() : captured.called.flops()))
    conclusion.unproven.push_back("the replay is only of " + shape_text(p.m, p.n, p.k, p.batch));
  investigate(runner, {.step = step}, seconds, conclusion);
  conclusion.notes = notes_on(conclusion.subject.facts, cpu_name(), best_isa());
  return conclusion;
}

}  // namespace tg::diagnose
