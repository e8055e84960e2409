#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "bench/bench_flags.h"
#include "cli/command_line.h"
#include "cli/parser.h"
#include "core/settings.h"
#include "platform/log.h"

namespace tg::cli {
namespace {

constexpr int kBadUsage = 2;

void add_error_status(CLI::App& command, int& status) {
  command
      .add_option("--error-exitcode", status,
                  "Exit with this status if there was a finding, or if no call was checked")
      ->check(CLI::Range(0, 255).description(""));
}

void add_run(CLI::App& app, Command& chosen, const std::vector<std::string>& program) {
  CLI::App& command =
      *app.add_subcommand("run", "Run a program with its matrix multiplies checked");
  command.footer("The program follows the options, as in: truegemm run --fast python train.py");
  RunOptions& options = bind(command, chosen, run);
  options.command = program;
  add_error_status(command, options.error_status);
  command.add_option("--metrics", options.metrics,
                     "Keep this file up to date, in Prometheus's text format");
  for (const Setting& setting : setting_table()) {
    if (setting.flag.empty()) continue;
    const std::string flag(setting.flag);
    const std::string help = text("{} [{}]", setting.help, setting.name);
    const auto set = [&options, &setting](const std::string& value) {
      options.settings[std::string(setting.name)] = value;
    };
    if (std::holds_alternative<bool Settings::*>(setting.field)) {
      command.add_flag_callback(
          flag, [set] { set("1"); }, help);
    } else {
      command.add_option_function<std::string>(flag, set, help);
    }
  }
}

void add_report(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("report", "Show the newest run in a folder, finished or not");
  ReportOptions& options = bind(command, chosen, report);
  command.add_option("DIR", options.folder, "A folder of runs, or one run")->capture_default_str();
  command.add_flag("--json", options.json, "Print JSON");
  command.add_flag("--all", options.all, "List every finding, and the profile too");
  command.add_option("--html", options.html, "Also write it to this file, as one page");
  command.add_option("--junit", options.junit, "Also write it to this file, as JUnit XML");
  add_error_status(command, options.error_status);
  command.add_option("--suppressions", options.suppressions,
                     "Only count the findings that this file matches");
  command.add_option("--write-suppressions", options.write_suppressions,
                     "Write a new file of suppressions that matches every finding");
  command.add_option("--trace", options.trace,
                     "Also write a trace for Perfetto to this file; it needs run --profile");
  command.add_option("--call", options.call, "Print only the commands that profile this call")
      ->check(CLI::PositiveNumber)
      ->excludes("--json");
}

void add_diff(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("diff", "Name the first call at which two runs with --hash diverge");
  DiffOptions& options = bind(command, chosen, diff);
  command.add_option("ONE", options.one, "A run, or a folder whose newest counts")->required();
  command.add_option("OTHER", options.other, "Another")->required();
  command.add_flag("--json", options.json, "Print JSON");
}

void add_explain(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("explain", "Explain an error of CUDA, cuBLAS or BLAS");
  command
      .add_option("ERROR", bind(command, chosen, explain).words,
                  "Its number, its name or a message; - reads the message from stdin")
      ->required();
}

void add_info(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("info", "List devices, backends and settings");
  InfoOptions& options = bind(command, chosen, info);
  command.add_flag("--settings-reference", options.settings_reference,
                   "Print the settings as a Markdown table");
}

template <typename Number>
void add_number(CLI::App& command, const char* flag, Number& value, const char* help, int least) {
  command.add_option(flag, value, help)
      ->capture_default_str()
      ->check(CLI::Range(static_cast<double>(least), 1e5).description(""));
}

void add_cases(CLI::App& command, CaseOptions& options) {
  CLI::Option* from = command.add_option(
      "--from", options.from,
      "A run's folder, a CSV file of shapes, TunableOp's files, or a log of cuBLASLt, "
      "hipBLASLt or rocBLAS");
  for (const bench::BenchFlag& flag : bench::bench_flag_table()) {
    const std::string names(flag.names);
    const std::string help(flag.help);
    const auto set = [&options, names](const std::string& value) {
      options.flags[names] = value.empty() ? "1" : value;
    };
    CLI::Option* option = command.add_option_function<std::string>(names, set, help);
    if (flag.value == bench::FlagValue::optional) option->expected(0, 1);
    if (help.empty()) {
      option->group("");  // This hides it from --help.
    } else {
      option->excludes(from);
    }
  }
  command.footer("It also takes the flags of hipblaslt-bench, so that a logged line replays.");
  command.add_option("--group", options.groups, "Only these groups of the file")
      ->delimiter(',')
      ->needs(from);
  command.add_flag("--cpu", options.cpu, "Use the CPU even if there is a GPU");
  add_number(command, "--workspace-mb", options.workspace_mb, "Workspace limit in MiB", 0);
}

void add_tune(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("tune", "Find the fastest right backend for each problem, and save it");
  TuneOptions& options = bind(command, chosen, tune);
  add_cases(command, options.cases);
  command.add_option("--out", options.out, "The file to add results to [TRUEGEMM_TUNING_FILE]");
}

void add_bench(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("bench", "Time backends side by side, and check what they compute");
  BenchOptions& options = bind(command, chosen, bench);
  add_cases(command, options.cases);
  command
      .add_option("--backends", options.backends,
                  "BACKEND[:SOLUTION][+scan][+verify][+uniform][+dynamic][+scratch][+adaptive], "
                  "with commas between; the first is the baseline")
      ->delimiter(',');
  command.add_flag("--graph", options.graph, "Time replays of a CUDA graph");
  command.add_flag("--fast-accumulation", options.fast_accumulation, "Allow it for FP8");
  command.add_flag("--csv", options.csv, "Print a row for each problem and backend");
  command.add_flag("--json", options.json, "Print the same as JSON")->excludes("--csv");
  add_number(command, "--sm-count-target", options.sm_count_target, "SMs to plan for; 0 means all",
             0);
  command
      .add_option("--cotenant", options.cotenant, "Time beside a kernel that holds this many SMs")
      ->check(CLI::Range(0, 1000));
  add_number(command, "--cotenant-cluster", options.cotenant_cluster,
             "It holds them in clusters of this size", 1);
  add_number(command, "--cotenant-burst-ms", options.cotenant_burst_ms,
             "It comes and goes for this long; 0 stays", 0);
  add_number(command, "--rounds", options.rounds, "Rounds, of which the median counts", 1);
  add_number(command, "--round-ms", options.round_ms, "Time for each backend in each round", 0);
}

std::vector<std::string> command_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  return names;
}

std::vector<std::string> flag_names(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands()) {
    for (const CLI::Option* option : command->get_options())
      names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  }
  return names;
}

int parse_and_run(const CommandLine& line) {
  const std::vector<std::string>& arguments = line.own;
  const bool is_run = !arguments.empty() && arguments[0] == "run";
  CLI::App app("truegemm makes a program's matrix multiplies fast, checked and explainable.",
               "truegemm");
  app.set_version_flag("--version", "truegemm " TG_VERSION);
  app.require_subcommand(0, 1);
  Command chosen;
  add_run(app, chosen, line.program);
  // Declaring the other commands would delay the program's start by most of a millisecond.
  if (!is_run) {
    add_report(app, chosen);
    add_diagnosis_commands(app, chosen, line.program);
    add_diff(app, chosen);
    add_explain(app, chosen);
    add_bench(app, chosen);
    add_tune(app, chosen);
    add_info(app, chosen);
    app.add_subcommand("help", "Show this, or the options of a command: truegemm help run");
  }
  const std::vector<std::string> commands = command_names(app);
  if (!arguments.empty() && !arguments[0].starts_with('-') &&
      std::ranges::count(commands, arguments[0]) == 0) {
    say(unknown_command_text(arguments, commands));
    return kBadUsage;
  }
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> given = app.get_subcommands();
    say(text("{}\n{}{}", error.what(), flag_suggestion(arguments, flag_names(app)),
             is_run ? "usage: truegemm run [OPTIONS] PROGRAM [ARGUMENTS]"
                    : "see truegemm help" + (given.empty() ? "" : " " + given[0]->get_name())));
    return kBadUsage;
  }
  if (!chosen) {
    write_all(STDERR_FILENO, app.help());
    return kBadUsage;
  }
  const Outcome outcome = chosen();
  if (!outcome.ok()) say(outcome.status().message());
  return outcome.ok() ? *outcome : kBadUsage;
}

}  // namespace

void print(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
  std::fflush(stdout);
}

}  // namespace tg::cli

int main(int argc, char** argv) {
  try {
    const int status = tg::cli::parse_and_run(tg::cli::split_command_line({argv + 1, argv + argc}));
    if (std::ferror(stdout) == 0) return status;
    tg::say("cannot write the output");
  } catch (const std::exception& error) {
    tg::say(error.what());
  }
  return tg::cli::kBadUsage;
}
