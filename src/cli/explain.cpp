#include <unistd.h>

#include "cli/commands.h"
#include "diagnose/explain/pasted_messages.h"
#include "platform/file.h"
#include "platform/terminal.h"

namespace tg::cli {

Outcome explain(const ExplainOptions& options) {
  std::string message;
  for (const std::string& word : options.words) message += (message.empty() ? "" : " ") + word;
  if (message == "-") {
    constexpr size_t kLongestLog = size_t{4} << 20;
    const Result<std::string> input = read_file("/dev/stdin", kLongestLog);
    TG_TRY(input);
    message = *input;
  }
  const std::vector<std::string> explanations = diagnose::explanations_of(message);
  if (explanations.empty()) {
    return invalid("'{}' names no error of CUDA, cuBLAS or BLAS that truegemm knows",
                   printable(message.substr(0, 100)));
  }
  const Style style = Style::of(STDOUT_FILENO);
  for (const std::string& each : explanations) {
    const size_t end = each.find('\n');
    print(text("{}{}{}", &each != explanations.data() ? "\n" : "",
               style.strong(each.substr(0, end)), each.substr(end)));
  }
  return 0;
}

}  // namespace tg::cli
