#include "record/call_log.h"

#include <algorithm>

#include "platform/file.h"
#include "platform/jump_safe_lock.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/cells.h"

namespace tg {
namespace {

constexpr int kFormat = 1;
constexpr std::string_view kHeader =
    "format,call,thread,problem,kernel,threads,place,label,layer,start_ns,end_ns,gpu,stream,"
    "gpu_start_ns,gpu_end_ns,a,b,rest,d\n";
constexpr int64_t kMostLines = 1'000'000;
constexpr int64_t kNsBetweenWrites = 10'000'000;

Result<LoggedCall> parse_line(std::string_view line) {
  Cells in(line);
  TG_TRY(in.expect_format(kFormat));
  LoggedCall call{in.number(), in.number(), in.word(),   in.word(),   in.number(), in.word(),
                  in.word(),   in.word(),   in.number(), in.number(), in.word(),   in.number(),
                  in.number(), in.number(), in.word(),   in.word(),   in.word(),   in.word()};
  TG_TRY(in.status());
  return call;
}

}  // namespace

void CallLog::add(const LoggedCall& c) {
  const JumpSafeLock lock(mutex_);
  if (path_.empty()) return;
  // A failure is ignored here, because the append that follows gives a better message.
  if (lines_++ == 0) static_cast<void>(create_file(path_, kHeader));
  unwritten_ += text("{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}\n", kFormat, c.call,
                     c.thread, c.problem, csv_text(c.kernel), c.threads, csv_text(c.place),
                     csv_text(c.label), csv_text(c.layer), c.start_ns, c.end_ns, c.gpu, c.stream,
                     c.gpu_start_ns, c.gpu_end_ns, c.a, c.b, c.rest, c.d);
  if (lines_ == kMostLines || steady_ns() - written_ns_ > kNsBetweenWrites) write_out();
  if (lines_ < kMostLines) return;
  say_once(text("the log of calls is full; it keeps the first {}", kMostLines));
  path_.clear();
}

void CallLog::flush() {
  const JumpSafeLock lock(mutex_);
  if (!unwritten_.empty()) write_out();
}

void CallLog::write_out() {
  const Status status = append_to_file(path_, std::exchange(unwritten_, ""));
  written_ns_ = steady_ns();
  if (status.ok()) return;
  say_within({"file", 3}, text("{}; no more calls will be logged", status.message()));
  path_.clear();
}

Result<std::vector<LoggedCall>> parse_call_log(std::string_view csv, std::string& warning) {
  if (!csv.starts_with("format,call,thread,")) return invalid("it is not a log of calls");
  std::vector<LoggedCall> calls;
  // Any text after the last newline is a line that was cut short, and is ignored.
  for (size_t begin = csv.find('\n'), end = 0;
       begin != std::string_view::npos &&
       (end = csv.find('\n', begin + 1)) != std::string_view::npos;
       begin = end) {
    Result<LoggedCall> call = parse_line(csv.substr(begin + 1, end - begin - 1));
    if (call.status().code() == Code::unsupported) return call.status();
    if (!call.ok()) {
      warning = text("line {}: {}", calls.size() + 2, call.status().message());
      break;
    }
    calls.push_back(std::move(*call));
  }
  std::ranges::stable_sort(calls, {}, &LoggedCall::call);
  return calls;
}

}  // namespace tg
