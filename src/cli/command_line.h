// Prepares the arguments for the parser, and helps with those that it would only reject.
#pragma once

#include <string>
#include <vector>

namespace tg::cli {

struct CommandLine {
  std::vector<std::string> own;
  std::vector<std::string> program;  // What `run` and `doctor` are to execute.
};

// Takes out the user's program, whose arguments the parser must not see. It also turns `help X`
// into `X --help`.
CommandLine split_command_line(std::vector<std::string> arguments);

// Returns what to say if `arguments` start with none of the commands.
std::string unknown_command_text(const std::vector<std::string>& arguments,
                                 const std::vector<std::string>& commands);

// Returns a line that suggests a flag for the first argument that is a misspelling of one, or
// nothing.
std::string flag_suggestion(const std::vector<std::string>& arguments,
                            const std::vector<std::string>& flags);

}  // namespace tg::cli
