#include "diagnose/report/trace.h"

#include <algorithm>
#include <map>

#include "platform/file.h"
#include "record/finding_text.h"
#include "record/json.h"
#include "record/run_folder.h"

namespace tg::diagnose {
namespace {

// The tracks of streams are numbered above every possible thread id.
constexpr int64_t kFirstStreamTrack = 1 << 23;

double microseconds(int64_t ns, int64_t since_ns) {
  return static_cast<double>(ns - since_ns) / 1000;
}

// Returns the offset from each GPU's clock to the host's, in ns. No call starts before its launch,
// and one on an idle GPU starts at once, so the largest difference is the best estimate.
std::map<std::string, int64_t> clock_offsets(const std::vector<LoggedCall>& calls) {
  std::map<std::string, int64_t> offsets;
  for (const LoggedCall& call : calls) {
    if (call.gpu_start_ns == 0) continue;
    int64_t& offset = offsets.try_emplace(call.gpu, INT64_MIN).first->second;
    offset = std::max(offset, call.start_ns - call.gpu_start_ns);
  }
  return offsets;
}

class ProcessTrace {
 public:
  // `track` identifies the process in the trace, since different hosts can have the same pid. Times
  // count from `zero_ns` on the process's clock.
  ProcessTrace(size_t track, int64_t zero_ns, const Write& write)
      : track_(track), zero_ns_(zero_ns), write_(write) {}

  bool written() const { return written_; }

  void add_calls(const ProcessId& process, const std::vector<LoggedCall>& calls) {
    name("process_name", 0, text("rank {} on {}, pid {}", process.rank, process.host, process.pid));
    const std::map<std::string, int64_t> offsets = clock_offsets(calls);
    std::map<std::string, int64_t> streams;
    for (const LoggedCall& call : calls) {
      slice(call, call.thread, microseconds(call.start_ns, zero_ns_),
            microseconds(call.end_ns, call.start_ns));
      if (call.gpu_start_ns == 0) continue;
      const auto [stream, is_new] = streams.try_emplace(
          text("{}, stream {:#x}", call.gpu, call.stream), kFirstStreamTrack + streams.size());
      if (is_new) name("thread_name", stream->second, stream->first);
      slice(call, stream->second, microseconds(call.gpu_start_ns + offsets.at(call.gpu), zero_ns_),
            microseconds(call.gpu_end_ns, call.gpu_start_ns));
    }
  }

  void add_finding(const Finding& finding) {
    event(text(R"("ph":"i","s":"p","name":"{} in call {}","ts":{:.3f},"args":{{"finding":{}}})",
               tg::name(finding.fault.kind), finding.call, microseconds(finding.time_ns, zero_ns_),
               json_string(finding_text(finding, nullptr))),
          0);
  }

 private:
  void event(const std::string& fields, int64_t thread) {
    written_ = written_ && write_(text(",\n{{\"pid\":{},\"tid\":{},{}}}", track_, thread, fields));
  }

  void name(const char* what, int64_t thread, const std::string& name) {
    event(text(R"("ph":"M","name":"{}","args":{{"name":{}}})", what, json_string(name)), thread);
  }

  void slice(const LoggedCall& call, int64_t thread, double start_us, double length_us) {
    std::string arguments = text(R"("call":{})", call.call);
    for (const auto& [key, value] : {std::pair{"kernel", &call.kernel},
                                     {"place", &call.place},
                                     {"label", &call.label},
                                     {"layer", &call.layer}}) {
      if (!value->empty()) arguments += text(R"(,"{}":{})", key, json_string(*value));
    }
    event(text(R"("ph":"X","name":{},"ts":{:.3f},"dur":{:.3f},"args":{{{}}})",
               json_string(call.problem), start_us, length_us, arguments),
          thread);
  }

  size_t track_;
  int64_t zero_ns_;
  const Write& write_;
  bool written_ = true;
};

}  // namespace

Status write_trace(const std::filesystem::path& run, Report& report, const std::string& path) {
  const std::vector<CallLogFile> logs = find_call_logs(run);
  if (logs.empty())
    return invalid("the run in {} logged no call; it needs run --profile", run.string());
  const int64_t zero_ns = std::ranges::min(logs, {}, &CallLogFile::started_ns).started_ns;
  return replace_file(path, Readers::any, [&](const Write& write) {
    // Starting with a fixed event lets every later event begin with a comma.
    bool written =
        write(R"({"displayTimeUnit":"ns","traceEvents":[)"
              R"({"ph":"M","pid":1,"name":"process_sort_index","args":{"sort_index":0}})");
    for (size_t i = 0; i < logs.size(); ++i) {
      const ProcessId& process = logs[i].process;
      const Result<std::vector<LoggedCall>> calls = read_call_log(logs[i].path, report.warnings);
      if (!calls.ok()) report.warnings.push_back(calls.status().message());
      ProcessTrace trace(i + 1, zero_ns + process.trusted_lead_ns(), write);
      if (calls.ok()) trace.add_calls(process, *calls);
      for (const ReportedFinding& found : report.findings) {
        if (found.process.pid == process.pid && found.process.host == process.host)
          trace.add_finding(found.finding);
      }
      written = written && trace.written();
    }
    return written && write("]}\n");
  });
}

}  // namespace tg::diagnose
