#include "diagnose/report/source_lines.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>

#include "platform/file.h"
#include "platform/source_text.h"

namespace tg::diagnose {
namespace {

// For each address in an object, the frames there, innermost first. Inlining makes several.
using FramesByAddress = std::map<uint64_t, std::vector<Frame>>;
using Object = std::pair<std::string, int64_t>;  // A path, and the time of the file that ran.

bool is_installed(const std::string& path) {
  return std::ranges::any_of(std::array{"/usr/lib", "/lib/", "/lib64/", "/usr/include/"},
                             [&](const char* folder) { return path.starts_with(folder); });
}

bool is_unchanged(const Object& object) {
  // A copy on another file system may keep only whole seconds.
  constexpr int64_t kSecond = 1'000'000'000;
  const int64_t now = modified_ns(object.first);
  return now == object.second || now == object.second / kSecond * kSecond;
}

std::vector<std::string> lines_printed_by(const std::vector<std::string>& command) {
  const std::string line = shell_line(command) + " 2>/dev/null </dev/null";
  // NOLINTNEXTLINE(cert-env33-c, bugprone-command-processor): every word is quoted.
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(line.c_str(), "r"), pclose);
  std::string printed;
  for (int c = 0; pipe && (c = std::fgetc(pipe.get())) != EOF;) printed += static_cast<char>(c);
  return split(printed, '\n');
}

// `place` is for example "/src/a.c:12 (discriminator 3)". The frame has no line if that is unknown.
Frame frame_at(const std::string& function, std::string_view place, int64_t built_ns) {
  place = place.substr(0, place.rfind(" (discriminator"));
  const size_t colon = std::min(place.rfind(':'), place.size());
  const int64_t line = parse_integer(place.substr(std::min(colon + 1, place.size()))).value_or(0);
  Frame frame{std::filesystem::path(place.substr(0, colon)).lexically_normal(),
              static_cast<int>(std::clamp<int64_t>(line, 0, INT32_MAX)),
              function == "??" ? "" : function};
  if (modified_ns(frame.file) <= built_ns) frame.source = line_in_file(frame.file, frame.line);
  return frame;
}

void resolve(const Object& object, FramesByAddress& frames) {
  const auto& [path, built_ns] = object;
  std::error_code ignored;
  if (is_installed(path) || !path.starts_with('/') ||
      !std::filesystem::is_regular_file(path, ignored) || !is_unchanged(object))
    return;
  std::vector<std::string> command = {"addr2line",  "--addresses", "--functions", "--inlines",
                                      "--demangle", "--exe",       path};
  // A return address follows its call, and may already belong to the next line.
  for (const auto& [address, unused] : frames) command.push_back(text("{:#x}", address - 1));
  const std::vector<std::string> lines = lines_printed_by(command);
  size_t next = 0;
  for (auto& [address, own] : frames) {
    for (++next; next + 1 < lines.size() && !lines[next].starts_with("0x"); next += 2)
      own.push_back(frame_at(lines[next], lines[next + 1], built_ns));
  }
}

bool is_fortran(const Frame& frame) {
  const std::string extension = lower_case(std::filesystem::path(frame.file).extension().string());
  return frame.function == "MAIN__" || frame.function.find("_MOD_") != std::string::npos ||
         std::ranges::count(
             std::array{".f", ".for", ".ftn", ".f77", ".f90", ".f95", ".f03", ".f08"}, extension) >
             0;
}

void add_frame(const Frame& frame, Finding& finding) {
  if (is_installed(frame.file)) return;
  if (finding.framework.empty() && is_fortran(frame)) finding.framework = "fortran";
  if (frame.line == 0) return;
  if (finding.framework.empty()) finding.framework = "c";
  finding.stack.push_back(frame);
}

// gfortran makes a C `main` that calls the main program, and puts it on one of the program's lines.
// If the main program is inlined there, addr2line gives it that name too.
void drop_generated_main(std::vector<Frame>& stack) {
  if (stack.size() < 2 || stack.back().function != "main" || !is_fortran(stack.back())) return;
  Frame& program = stack[stack.size() - 2];
  if (program.function != "MAIN__" && program.function != "main") return;
  program.function = "the main program";
  stack.pop_back();
}

}  // namespace

void resolve_source_lines(Report& report) {
  std::map<Object, FramesByAddress> objects;
  for (const ReportedFinding& found : report.findings) {
    for (const CodeAddress& code : found.finding.addresses)
      objects[{code.object, code.modified_ns}][code.address];
  }
  for (auto& [object, frames] : objects) resolve(object, frames);
  for (ReportedFinding& found : report.findings) {
    Finding& finding = found.finding;
    for (const CodeAddress& code : finding.addresses) {
      for (const Frame& frame : objects[{code.object, code.modified_ns}][code.address])
        add_frame(frame, finding);
    }
    if (finding.addresses.empty() || finding.stack.empty()) continue;
    drop_generated_main(finding.stack);
    finding.file = finding.stack[0].file;
    finding.line = finding.stack[0].line;
  }
}

}  // namespace tg::diagnose
