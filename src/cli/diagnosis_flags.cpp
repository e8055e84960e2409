#include "cli/diagnosis_commands.h"
#include "cli/parser.h"

namespace tg::cli {
namespace {

void add_trial_flags(CLI::App& command, TrialOptions& options) {
  const auto add_list = [&](const char* flag, std::vector<std::string>& list, const char* help) {
    command.add_option(flag, list, help)->allow_extra_args(false);
  };
  add_list("--blas", options.libraries, "A BLAS or cuBLAS to try, in place of those installed");
  add_list("--python", options.pythons, "An interpreter whose libraries to try");
  add_list("--beside", options.beside, "A library to load first, such as an OpenMP runtime");
  const auto add_time = [&](const char* flag, double& seconds, const char* help) {
    command.add_option(flag, seconds, help)
        ->capture_default_str()
        ->check(CLI::Range(0.1, 1e7).description(""));
  };
  add_time("--seconds", options.seconds, "About how long to try for");
  add_time("--timeout", options.timeout, "Seconds after which a small call counts as hung");
  command.add_flag("--json", options.json, "Print JSON");
}

void add_diagnose(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("diagnose", "Replay a bad call, and find its cause");
  DiagnoseOptions& options = bind(command, chosen, diagnose_capture);
  command
      .add_option("CAPTURE", options.capture,
                  "A finding's .safetensors file; or a run, or a folder of runs, for the newest "
                  "run's first")
      ->capture_default_str();
  add_trial_flags(command, options.trials);
  command.add_option("--out", options.trials.out,
                     "The folder for the bug report; by default one beside the capture");
}

void add_doctor(CLI::App& app, Command& chosen, const std::vector<std::string>& after_dashes) {
  CLI::App& command = *app.add_subcommand(
      "doctor", "Find out whether this machine and its libraries can be trusted");
  command.footer(
      "With --reach an interpreter follows --, as in: truegemm doctor --reach -- python");
  DoctorOptions& options = bind(command, chosen, doctor);
  options.command = after_dashes;
  add_trial_flags(command, options.trials);
  CLI::Option* reach =
      command.add_flag("--reach", options.reach,
                       "Instead, see whether truegemm reaches a Python's NumPy and PyTorch");
  command
      .add_flag("--health", options.health,
                "Instead, check every core and GPU within 20 s, and print one line. It exits "
                "with 0 for good, 1 for bad and 2 for unknown")
      ->excludes(reach);
  command
      .add_option("--metrics", options.metrics,
                  "Also write the outcome to this file, in Prometheus's text format")
      ->excludes(reach);
  command.add_option("--out", options.trials.out,
                     "The folder for bug reports; with --reach, the one that the job will log to");
}

void add_compare(CLI::App& app, Command& chosen) {
  CLI::App& command =
      *app.add_subcommand("compare", "Judge one or two results against a higher-precision product");
  command.footer("Each file is .npy, .npz or safetensors; FILE:NAME picks one of several tensors.");
  CompareOptions& options = bind(command, chosen, compare);
  command
      .add_option("FILES", options.files,
                  "A B RESULT [RESULT]; with --reference, the results alone")
      ->required();
  CLI::Option* reference =
      command.add_option("--reference", options.reference, "Judge any arrays against this one");
  command
      .add_option_function<double>(
          "--tolerance", [&options](double value) { options.tolerance = value; },
          "The relative error to allow, in place of the type's")
      ->check(CLI::Range(0.0, 1.0).description(""))
      ->needs(reference);
  command.add_option(
      "--type", options.type,
      "The type of arrays that were saved raw, as integers or widened, such as bf16");
  for (CLI::Option* option :
       {command.add_flag("--trans-a", options.transpose_a, "A was saved as k x m"),
        command.add_flag("--trans-b", options.transpose_b, "B was saved as n x k"),
        command.add_option("--alpha", options.alpha, "The product's factor"),
        command.add_option("--compute", options.compute, "Arithmetic to allow, such as tf32"),
        command.add_flag("--narrow-reduction", options.narrow_reduction,
                         "Allow partial sums in the result's type")})
    option->excludes(reference);
  command.add_flag("--json", options.json, "Print JSON");
}

}  // namespace

void add_diagnosis_commands(CLI::App& app, Command& chosen,
                            const std::vector<std::string>& after_dashes) {
  add_diagnose(app, chosen);
  add_doctor(app, chosen, after_dashes);
  add_compare(app, chosen);
  bind(*app.add_subcommand("trial")->group(""), chosen, trial);
}

}  // namespace tg::cli
