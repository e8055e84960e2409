#include "fuzz/parsers.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "bench/problem_list.h"
#include "core/formula.h"
#include "diagnose/files/safetensors.h"
#include "diagnose/judge/judge.h"
#include "diagnose/report/account.h"
#include "diagnose/report/divergence.h"
#include "diagnose/report/junit.h"
#include "diagnose/report/page.h"
#include "diagnose/report/plots.h"
#include "diagnose/report/roofline.h"
#include "diagnose/report/trace.h"
#include "diagnose/trial/blas_call.h"
#include "diagnose/trial/routine_caller.h"
#include "diagnose/trial/routine_inputs.h"
#include "diagnose/verdict/non_finite.h"
#include "diagnose/verdict/replay.h"
#include "platform/file.h"
#include "record/capture.h"
#include "record/finding_text.h"
#include "record/history.h"
#include "record/json.h"
#include "record/run_folder.h"
#include "record/suppressions.h"
#include "select/learned_file.h"
#include "select/tuning_file.h"

namespace tg::testing {
namespace {

using namespace diagnose;  // NOLINT(google-build-using-namespace)
namespace fs = std::filesystem;

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

std::string saved(const fs::path& path, std::string_view bytes) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

Status use_array(const Result<Array>& array) {
  TG_TRY(array);
  require(*bytes_needed(array->shape, size_of(array->type)) == std::ssize(array->bytes),
          "an array's bytes fill its shape");
  return {};
}

std::string npy_sample() {
  return npy_file("{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3), }",
                  std::string(24, 'A'));
}

Status use_npy(std::string_view bytes) { return use_array(parse_npy(bytes, Type::bf16)); }

// Nearly any mutation of a safetensors header would invalidate the length in front of it. So an
// input may instead start with the header on a line of its own, and this function adds the length.
std::string framed(std::string_view bytes) {
  if (!bytes.starts_with("{\"")) return std::string(bytes);
  const uint64_t length = std::min(bytes.find('\n'), bytes.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length)
      .append(bytes.substr(0, length))
      .append(bytes.substr(std::min<size_t>(length + 1, bytes.size())));
}

std::string safetensors_sample() {
  return R"({"__metadata__":{"a":"b"},"x":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},)"
         R"("y":{"dtype":"I32","shape":[],"data_offsets":[12,16]}})"
         "\n0123456789abcdef";
}

Status use_safetensors(std::string_view bytes) {
  const std::string whole = framed(bytes);
  const Result<Safetensors> file = Safetensors::parse(whole);
  TG_TRY(file);
  for (const auto& tensor : file->tensors) TG_TRY(use_array(file->array(tensor.first)));
  return {};
}

Finding sample_finding() {
  Finding finding{.fault = {.at = {0, 1, 1}, .got = 2, .rows = {1, 2}, .cols = {1, 2}},
                  .call = 7,
                  .routine = "sgemm",
                  .shape = {.sizes = {3, 2, 4}},
                  .type = "f32",
                  .library = "OpenBLAS 0.3.21",
                  .library_details = "Haswell, 4 threads",
                  .sampled_after = 2,
                  .window = {{"sgemm 3x2x4", "OpenBLAS", 4}}};
  finding.backtrace = {"main"};
  finding.stack = {{"a.py", 3, "f", "x @ y", "In[1]"}};
  finding.incident = 2;
  finding.trend = Trend{1, 2, 0.5, 1e9};
  return finding;
}

std::string bytes_of(const Capture& capture) {
  const std::string path = scratch_folder() + "/capture";
  require(write_capture(path, capture, sample_finding(), {{"OMP_NUM_THREADS", "4"}}).ok(),
          "the sample is written");
  std::string bytes = read_file(path, kMiB)->substr(8);
  return bytes.insert(bytes.find_first_not_of(' ', bytes.find("]}}") + 3), "\n");
}

std::string capture_sample() {
  Problem p = resized(plain_problem(Type::f32, 1, 1, 1, Memory::host), 3, 2, 4, 2);
  p.bias = per_row(Type::f32);
  p.scale_a = per_tensor(Type::f32);
  const TestProblem test_problem = TestProblem::make({p, {2}, {1}}, random_value);
  const Gemm gemm = test_problem.gemm();
  return bytes_of(capture_of(gemm, gemm, {}, kMiB));
}

std::string routine_capture_sample() {
  RoutineCaller caller(step_for({.routine = Routine::getrs, .op = 'N'}, {3, 3, 2}).routine_call(),
                       nullptr);
  fill_inputs(caller.call(), nullptr, 0);
  return bytes_of(capture_of(caller.call(), caller.call(), {}, kMiB));
}

Status use_routine_capture(const LoadedCapture& captured) {
  const Step step = step_for(captured);
  const RoutineCall call = step.routine_call();
  require(are_arguments_legal(call) && !call.empty(), "a replay is legal");
  if (std::max({call.m, call.n, call.k}) > 64) return {};
  const RoutineCaller caller(call, nullptr);
  fill_inputs(caller.call(), step.uses_capture ? &*captured.routine : nullptr, 0);
  Conclusion conclusion;
  explain_non_finite(captured, conclusion);
  require(!conclusion.summary.empty(), "a conclusion says something");
  return {};
}

// Does everything that `diagnose` does with a capture, except call a library.
Status use_capture(std::string_view bytes) {
  const Result<LoadedCapture> captured = parse_capture(framed(bytes));
  TG_TRY(captured);
  if (captured->finding.of_operator) return {};
  if (captured->routine) return use_routine_capture(*captured);
  const Step step = step_for(*captured);
  const Problem& p = step.spec.problem;
  int64_t elements = 0;
  for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
    const MatrixSize sides = matrix_size_of(p, tensor);
    elements += extent(p.*kOperandOf[tensor], sides.rows, sides.cols, p.batch);
  }
  require(!p.empty() && elements < int64_t{1} << 30, "a replay fits in memory");
  if (elements > 1 << 12 || captured->kept.spec.problem.flops() > 1 << 16) return {};
  std::ignore = BlasCall::of(p, step.routine);
  TestProblem::make(step.spec,
                    [&](int tensor, const Position& at) { return captured->value(tensor, at); });
  const Gemm gemm = captured->kept.gemm();
  const Result<Judge> judge = Judge::of(gemm);
  TG_TRY(judge);
  const Assessment assessment = judge->assess(gemm);
  require(assessment.wrong <= assessment.judged, "only a judged element is wrong");
  Conclusion conclusion;
  explain_non_finite(*captured, conclusion);
  require(!conclusion.summary.empty(), "a conclusion says something");
  return {};
}

std::string header_sample() { return json_line(RunHeader{1, {"python", "train.py"}}); }

std::string log_sample() {
  Finding nan = sample_finding();
  nan.fault = {.kind = Kind::nan, .origin = Origin::a, .got = NAN};
  return json_line(ProcessId{0, 1, "host", 2}) + json_line(sample_finding()) + json_line(nan);
}

std::string layers_sample() { return json_line(LayerNan{"net.0", "net.1", 5}); }

std::string counts_sample() {
  const std::string path = scratch_folder() + "/counts";
  Counts counts;
  require(counts.keep_in(path).ok(), "the sample is written");
  counts.add(Counter::calls, 9);
  counts.add(Kind::nan);
  return *read_file(path, kMiB);
}

std::string problems_sample() {
  return text("{}\ntruegemm bench --cpu -m 3 -n 2 -k 4 --precision f32_r\n", kProblemsHeader);
}

std::string profile_sample() {
  const Problem p = plain_problem(Type::f32, 3, 2, 4, Memory::host);
  return profile_csv({{ProfiledProblem::of("sgemm", Gemm{p}), 9, 8, 3, 4000, 1}});
}

std::string calls_sample() {
  const std::string path = scratch_folder() + "/calls";
  fs::remove(path);
  CallLog log(path);
  log.add({1, 1, "sgemm 3x2x4", "OpenBLAS", 4, "a.py:3", "=step", "", 10, 20, "", 0, 0, 0, "1", "2",
           "3", "4"});
  log.add(
      {2, 1, "Lt 8x8x8", "cuBLAS", 0, "", "", "fc", 30, 40, "0:1", 7, 35, 50, "5", "6", "7", "8"});
  log.flush();
  return *read_file(path, kMiB);
}

struct RunFile {
  const char* name;
  std::string (*sample)();
};
enum RunFileIndex { kHeader, kLog, kLayers, kCounts, kProblems, kProfile, kCalls };
constexpr RunFile kRunFiles[] = {{"run.json", header_sample},
                                 {"rank0-pid1.jsonl", log_sample},
                                 {"rank0-pid1.layers", layers_sample},
                                 {"rank0-pid1.counts", counts_sample},
                                 {"rank0-pid1.problems", problems_sample},
                                 {"rank0-pid1.profile", profile_sample},
                                 {"rank0-pid1.calls", calls_sample}};

fs::path whole_run(const std::string& name) {
  fs::path folder = fs::path(scratch_folder()) / name;
  for (const RunFile& file : kRunFiles) saved(folder / file.name, file.sample());
  return folder;
}

Status use_problem_list(std::string_view bytes) {
  const Result<bench::ProblemList> list = bench::parse_problem_list(bytes, "list");
  TG_TRY(list);
  for (const bench::Case& each : list->cases) {
    const Problem p = each.problem(Memory::device);
    require(!p.empty() && p.flops() > 0 && !each.label().empty(), "a listed problem can be run");
  }
  return list->warnings.empty() ? Status() : invalid("{}", list->warnings[0]);
}

// Reads a run in which this one file is replaced by `bytes`. A warning counts as a refusal.
template <RunFileIndex kFile>
Status use_run_file(std::string_view bytes) {
  static const fs::path intact = whole_run("intact");
  static const fs::path folder = whole_run(kRunFiles[kFile].name);
  saved(folder / kRunFiles[kFile].name, bytes);
  Result<Report> report = read_resolved_run(folder);
  TG_TRY(report);
  require(kFile == kLog || report->findings.size() == 2, "a damaged file costs only itself");
  require(kFile == kCounts || report->total(Counter::calls) == 9,
          "a damaged file costs only itself");
  read_profile(folder, *report);
  for (const ReportedFinding& each : report->findings) finding_text(each.finding, &each.process);
  require(!report_text(*report, true, {}).empty() && !junit_xml(*report).empty() &&
              !report_json(*report, folder).empty(),
          "it is shown");
  require(report_page(*report).find("<script") == std::string::npos, "a page runs nothing");
  if (kFile == kCalls) {
    TG_TRY(write_trace(folder, *report, scratch_folder() + "/trace"));
    TG_TRY(diff_runs({intact, folder}));
  }
  if (kFile == kProblems) {
    const Result<std::string> problems = read_problems(folder);
    TG_TRY(problems);
    TG_TRY(use_problem_list(*problems));
  }
  return report->warnings.empty() ? Status() : invalid("{}", report->warnings[0]);
}

std::string suppressions_sample() {
  return "format,kind,routine,operator,file,line,comment\n1,nan,?gemm,,\"a.py\",3,on purpose\n"
         "1,,,aten::mm,,,\n";
}

Status use_suppressions(std::string_view bytes) {
  const Result<Suppressions> suppressions = Suppressions::parse(bytes);
  TG_TRY(suppressions);
  Report report{.findings = {{sample_finding()}}};
  suppressions->apply(report);
  require(report.findings.size() + report.total(Counter::suppressed) == 1, "no finding is lost");
  return {};
}

std::string history_sample() {
  return "format,call,routine,m,n,k,batch,transposes,type,outcome,largest_a,largest_b,largest_d\n"
         "1,1,sgemm,3,2,4,1,NN,f32,clean,1,,4\n1,2,sgemm,3,2,4,1,NN,f32,clean,1e3,1,4e3\n"
         "1,3,sgemm,3,2,4,1,NN,f32,clean,1e9,1,4e9\n";
}

Status use_history(std::string_view bytes) {
  const std::vector<CallMagnitude> calls = magnitudes_in_history(bytes);
  const std::optional<Trend> trend = trend_of(calls);
  if (!trend) return invalid("it has too few calls");
  require(trend->from_call < trend->to_call && !trend_text(*trend).empty(), "a trend spans calls");
  require(
      history_plot(calls, {.call = UINT64_MAX, .trend = trend}).find("nan") == std::string::npos,
      "a plot has only numbers");
  return {};
}

std::string tuning_sample() {
  return "format,truegemm,device,kind,m,n,k,batch,backend,solution,library,us,default_us,verdict\n"
         "1,0.1.0,CPU,f32:N f32:N f32:N in f32,64,32,16,1,cpu,1,ours,6.5,7,best\n"
         "1,0.1.0,CPU,f32:N f32:N f32:N in f32,64,32,16,1,blis,0,BLIS 0.9.0,0,0,barred\n";
}

Status use_tuning(std::string_view bytes) {
  const TuningFile file(saved(scratch_folder() + "/tuning.csv", bytes));
  const TuningKey key{"CPU", "f32:N f32:N f32:N in f32", {64, 32, 16, 1}};
  if (const TuningEntry* entry = file.nearest(key)) {
    require(entry->solution >= -1 && !file.blocks(entry->key, entry->backend, entry->solution),
            "a blocked choice is never made");
  }
  return file.notes().empty() ? Status() : invalid("{}", file.notes()[0]);
}

std::string learned_sample() {
  return "format,truegemm,cpu,threads,library,routine,kind,m,n,k,batch,backend,calls,speedup\n"
         "1,0.1.0,CPU,2,BLAS,sgemm,f32:N f32:N f32:N in f32,64,32,16,1,cpu:-1,checked,1.25\n";
}

// A result that cannot be read would be learned again, which counts as a refusal.
Status use_learned(std::string_view bytes) {
  const LearnedResults results = read_learned(saved(scratch_folder() + "/learned", bytes));
  for (const auto& [key, speedup] : results)
    require(speedup > 0 && is_finite(speedup), "a speedup is a positive number");
  return results.empty() ? invalid("it holds no result") : Status();
}

std::string roofline_sample() {
  return "format,what,per_us\n1,G: bytes,3000000\n1,\"G: f32 operations in f32\",50000000\n";
}

// A row that cannot be read would be measured again, which counts as a refusal.
Status use_roofline(std::string_view bytes) {
  ProfiledProblem problem =
      ProfiledProblem::of("sgemm", Gemm{plain_problem(Type::f32, 3, 2, 4, Memory::host)});
  problem.on_gpu = true;
  problem.device = "G";
  const Result<Roof> roof =
      Roofline(saved(scratch_folder() + "/roofline.csv", bytes), false).roof(problem, Compute::f32);
  TG_TRY(roof);
  require(is_finite(roof->least_ns(problem)) && roof->least_ns(problem) > 0, "a call takes time");
  return {};
}

std::string shapes_sample() {
  return "group,m,n,k,batch,trans_a,type,lda,epilogue,scale_a\n"
         "\"a, b\",64,32,16,2,T,bf16,24,bias_gelu,0\nc,16,16,16,1,T,e4m3,16,none,2\n";
}

std::string tools_sample() {
  return "GemmTunableOp_float_TN,tn_64_32_16_ld_16_16_64\n"
         "hipblaslt-bench -m 8 -n 4 -k 2 --transA T --a_type bf16_r --bias_vector --batch_count 3\n"
         "rocblas-bench -f gemv -r d -m 8 \\\n -n 4\n- { function: matmul, M: 8, N: 4, K: 2 }\n"
         "[cublasLtMatmul] A=0 Adesc=[type=R_16F rows=8 cols=2 ld=8] Bdesc=[type=R_16F rows=2 "
         "cols=4 ld=2] Ddesc=[type=R_16F rows=8 cols=4 ld=8] "
         "computeDesc=[epilogue=EPILOGUE_BIAS]\n";
}

// tests/fuzz/CMakeLists.txt makes a target of each row.
constexpr Parser kParsers[] = {
    {"npy", npy_sample, use_npy},
    {"safetensors", safetensors_sample, use_safetensors},
    {"capture", capture_sample, use_capture},
    {"routine_capture", routine_capture_sample, use_capture},
    {"run_header", header_sample, use_run_file<kHeader>},
    {"run_log", log_sample, use_run_file<kLog>},
    {"run_layers", layers_sample, use_run_file<kLayers>},
    {"run_counts", counts_sample, use_run_file<kCounts>},
    {"run_problems", problems_sample, use_run_file<kProblems>},
    {"run_profile", profile_sample, use_run_file<kProfile>},
    {"run_calls", calls_sample, use_run_file<kCalls>},
    {"history", history_sample, use_history},
    {"suppressions", suppressions_sample, use_suppressions},
    {"tuning", tuning_sample, use_tuning},
    {"learned", learned_sample, use_learned},
    {"roofline", roofline_sample, use_roofline},
    {"shapes", shapes_sample, use_problem_list},
    {"tool_lists", tools_sample, use_problem_list},
};

}  // namespace

std::span<const Parser> parsers() { return kParsers; }

const std::string& scratch_folder() {
  struct Scratch {
    std::string path = fs::temp_directory_path() / "truegemm-parsers-XXXXXX";

    Scratch() { require(mkdtemp(path.data()) != nullptr, "there is a temporary folder"); }
    ~Scratch() {
      std::error_code ignored;
      if (getpid() == owner) fs::remove_all(path, ignored);
    }

    pid_t owner = getpid();  // Some tests fork, and a child must not remove the folder.
  };
  static const Scratch scratch;
  return scratch.path;
}

std::string npy_file(std::string_view header, std::string_view data) {
  const auto length = static_cast<uint16_t>(header.size());
  return std::string("\x93NUMPY\1\0", 8)
      .append(reinterpret_cast<const char*>(&length), sizeof length)
      .append(header)
      .append(data);
}

}  // namespace tg::testing
