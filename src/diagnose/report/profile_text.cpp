#include "diagnose/report/profile_text.h"

#include <algorithm>
#include <span>

namespace tg::diagnose {
namespace {

constexpr size_t kMostRows = 12;

// Formats three significant digits. A larger number is written in full, since the table has no room
// for exponents.
std::string three_digits(double value) {
  return value < 999.5 ? text("{:.3g}", value) : text("{:.0f}", value);
}

std::string amount_text(double amount, std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  for (; amount >= 999.5 && unit + 1 != units.end(); ++unit) amount /= 1000;
  return text("{} {}", three_digits(amount), *unit);
}

std::string line_of(const ProfileCells& c) {
  return text("\n{:>8} {:>9} {:>8} {:>8} {:>7} {:>5} {:7} {:>6}  {}", c[0], c[1], c[2], c[3], c[4],
              c[5], c[6], c[7], c[8]);
}

}  // namespace

std::string duration_text(double ns) { return amount_text(ns, {"ns", "us", "ms", "s"}); }

ProfileCells profile_heading() {
  return {"calls", "time", "TFLOP/s", "bytes", "FLOP/B", "roof", "bound", "first", "problem"};
}

ProfileCells profile_cells(const ProfileRow& row) {
  const ProfiledProblem& p = row.problem;
  const bool timed = row.mean_ns() > 0;
  const char* bound = row.roof && row.roof->memory_bound(p) ? "memory" : "compute";
  return {text("{}", row.calls),
          timed ? duration_text(row.total_ns()) : "-",
          timed ? three_digits(row.flops_per_ns() / 1000) : "-",
          amount_text(static_cast<double>(p.bytes), {"B", "kB", "MB", "GB"}),
          three_digits(p.intensity()),
          row.roof_share() > 0 ? text("{:.0f}%", 100 * row.roof_share()) : "-",
          row.roof ? bound : "-",
          text("{}", row.first_call),
          p.title() + (p.layer.empty() ? "" : " in " + p.layer)};
}

std::string advice_text(const ProfileRow& row, std::set<std::string>& given) {
  if (!row.advice) return "";
  return text("{} (may save {}): {}", row.advice->kind, duration_text(row.advice->gain_ns),
              given.insert(row.advice->remedy).second ? row.advice->remedy : "as above");
}

std::vector<std::string> profile_notes(const Report& report) {
  double calls = 0;
  double ns = 0;
  double gain_ns = 0;
  std::set<std::string> roofs;
  for (const ProfileRow& row : report.profile) {
    calls += static_cast<double>(row.calls);
    ns += row.total_ns();
    gain_ns += row.advice ? row.advice->gain_ns : 0;
    if (!row.roof) continue;
    roofs.insert(text("roof of {} in {}: {} TFLOP/s, {:.0f} GB/s", row.problem.device,
                      row.problem.type_name(), three_digits(row.roof->flops_per_ns / 1000),
                      row.roof->bytes_per_ns));
  }
  std::vector<std::string> notes = {
      text("{} in {}{}", duration_text(ns), counted(report.profile.size(), "problem"),
           gain_ns > 0 ? text("; all the advice may save {}", duration_text(gain_ns)) : "")};
  if (calls < static_cast<double>(report.total(Counter::calls))) {
    notes.push_back(
        text("it covers {:.0f} of {} calls; run --profile adds those that are not checked", calls,
             report.total(Counter::calls)));
  }
  if (report.total(Counter::graph_replays) > 0) notes.emplace_back("it leaves out graphs' replays");
  notes.insert(notes.end(), roofs.begin(), roofs.end());
  if (!report.no_roof.empty()) notes.push_back("no roofline: " + report.no_roof);
  return notes;
}

std::string profile_text(const Report& report) {
  std::string lines = "profile:";
  for (const std::string& note : profile_notes(report))
    lines += (lines.ends_with(':') ? " " : "\n") + note;
  lines += line_of(profile_heading());
  std::set<std::string> given;
  for (const ProfileRow& row :
       std::span(report.profile).first(std::min(report.profile.size(), kMostRows))) {
    lines += line_of(profile_cells(row));
    if (row.advice) lines += "\n          " + advice_text(row, given);
  }
  if (report.profile.size() > kMostRows)
    lines += text("\nand {} more, which --json and --html show", report.profile.size() - kMostRows);
  return lines;
}

std::string profiler_commands(const Report& report, uint64_t call) {
  const std::string program =
      text("truegemm run --no-check{} -- {}", report.total(Counter::routed) > 0 ? " --fast" : "",
           shell_line(report.command));
  const bool is_on_cpu = !report.profile.empty() && report.total(Counter::gpu_processes) == 0 &&
                         std::ranges::none_of(report.profile, [](const ProfileRow& row) {
                           return row.problem.on_gpu;
                         });
  if (is_on_cpu)
    return text("perf record --call-graph dwarf --output call{}.data -- {}", call, program);
  return text(
      "nsys profile --trace=cuda,nvtx,cublas --capture-range=nvtx --nvtx-capture=truegemm_call_{0} "
      "--env-var=NSYS_NVTX_PROFILER_REGISTER_ONLY=0 --output=call{0} {1}\n"
      "ncu --target-processes all --nvtx --nvtx-include truegemm_call_{0}/ --set full "
      "--export call{0} {1}",
      call, program);
}

}  // namespace tg::diagnose
