#include "cli/diagnosis_commands.h"
#include "cli/parser.h"

namespace tg::cli {

void add_diagnosis_commands(CLI::App& app, Command& chosen,
                            const std::vector<std::string>& after_dashes) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Find out whether truegemm reaches a Python's libraries");
  command.footer("The interpreter follows --, as in: truegemm doctor --reach -- python");
  DoctorOptions& options = bind(command, chosen, doctor);
  options.command = after_dashes;
  command.add_flag("--reach", options.reach, "Plant a NaN through its NumPy and PyTorch");
  command.add_option("--out", options.out, "The folder that the job will log to [TRUEGEMM_OUT]");
}

}  // namespace tg::cli
