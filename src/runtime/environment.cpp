#include "runtime/environment.h"

#include <unistd.h>

#include "platform/hipblaslt.h"

namespace tg {

ParsedSettings environment_settings() {
  ParsedSettings parsed = parse_settings(environ, !hipblaslt_is_loaded());
  for (const auto& [variable, names] :
       {std::pair{"TRUEGEMM_BACKEND", std::vector{parsed.settings.backend}},
        {"TRUEGEMM_DISABLE", split(parsed.settings.disable, ',')}}) {
    for (const std::string& name : names) {
      const Result<const Backend*> backend = find_backend(trimmed(name));
      if (!name.empty() && !backend.ok())
        parsed.warnings.push_back(text("{}: {}", variable, backend.status().message()));
    }
  }
  return parsed;
}

Limits limits_from(const Settings& settings) {
  Limits limits{.threads = static_cast<int>(settings.threads),
                .deterministic = settings.deterministic,
                .checked = !settings.no_check && settings.budget.parts_per_million == 0 &&
                           settings.scan_every <= 1,
                .libraries = settings.libraries,
                .preferred = settings.backend,
                .disabled = settings.disable};
  if (settings.stream_k != "auto")
    limits.stream_k = settings.stream_k == "on" ? StreamK::on : StreamK::off;
  return limits;
}

}  // namespace tg
