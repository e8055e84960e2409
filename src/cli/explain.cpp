#include "cli/commands.h"
#include "diagnose/explain/vendor_errors.h"

namespace tg::cli {

Outcome explain(const ExplainOptions& options) {
  std::string message;
  for (const std::string& word : options.words) message += (message.empty() ? "" : " ") + word;
  const std::vector<const diagnose::VendorError*> errors = diagnose::errors_in(message);
  if (errors.empty())
    return invalid("'{}' names no error of CUDA or cuBLAS", printable(message.substr(0, 100)));
  for (const diagnose::VendorError* error : errors)
    print((error != errors.front() ? "\n" : "") + error_text(*error));
  return 0;
}

}  // namespace tg::cli
