#include "cli/command_line.h"

#include <algorithm>

#include "core/settings.h"

namespace tg::cli {
namespace {

bool run_option_takes_value(const std::string& flag) {
  return flag == "--error-exitcode" || flag == "--metrics" ||
         std::ranges::any_of(setting_table(), [&](const Setting& setting) {
           return setting.flag == flag && !std::holds_alternative<bool Settings::*>(setting.field);
         });
}

}  // namespace

CommandLine split_command_line(std::vector<std::string> arguments) {
  if (arguments.empty()) return {};
  if (arguments[0] == "help") {
    if (arguments.size() == 1 || arguments[1] == "help") return {{"--help"}, {}};
    return {{arguments[1], "--help"}, {}};
  }
  auto end = arguments.end();
  if (arguments[0] == "doctor") end = std::ranges::find(arguments, "--");
  if (arguments[0] == "run") {
    for (end = arguments.begin() + 1;
         end != arguments.end() && *end != "--" && end->starts_with('-');)
      end += run_option_takes_value(*end) && end + 1 != arguments.end() && end[1] != "--" ? 2 : 1;
  }
  const auto program = end != arguments.end() && *end == "--" ? end + 1 : end;
  return {{arguments.begin(), end}, {program, arguments.end()}};
}

std::string unknown_command_text(const std::vector<std::string>& arguments,
                                 const std::vector<std::string>& commands) {
  const std::string heading = text("'{}' is not a command", printable(arguments[0]));
  if (const std::optional<std::string> meant = likely_meant(lower_case(arguments[0]), commands))
    return text("{}; did you mean '{}'?", heading, *meant);
  if (arguments.back() == "--help" && arguments.size() == 2)
    return heading + "; truegemm help lists them";
  return text("{}; truegemm help lists them\nTo run a program of that name: truegemm run {}",
              heading, shell_line(arguments));
}

std::string flag_suggestion(const std::vector<std::string>& arguments,
                            const std::vector<std::string>& flags) {
  for (const std::string& argument : arguments) {
    const std::string flag = argument.substr(0, argument.find('='));
    if (!flag.starts_with("--") || std::ranges::count(flags, flag.substr(2)) > 0) continue;
    if (const std::optional<std::string> meant = likely_meant(flag.substr(2), flags))
      return text("did you mean --{}?\n", *meant);
  }
  return "";
}

}  // namespace tg::cli
