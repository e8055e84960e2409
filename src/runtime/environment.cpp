#include "runtime/environment.h"

#include <unistd.h>

#include "platform/fork_mutex.h"
#include "platform/hipblaslt.h"
#include "select/adapt/adapter.h"

namespace tg {

ParsedSettings environment_settings() {
  // A fork during dl_iterate_phdr() would leave the C library's lock held in the child.
  std::unique_lock lock(ForkMutex<dl_phdr_info>::get());
  const bool has_hipblaslt = hipblaslt_is_loaded();
  lock.unlock();
  ParsedSettings parsed = parse_settings(environ, !has_hipblaslt);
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
                .split_f32 = settings.split_f32,
                .checked = !settings.no_check && settings.budget.parts_per_million == 0 &&
                           settings.scan_every <= 1,
                .libraries = settings.libraries,
                .preferred = settings.backend,
                .disabled = settings.disable};
  if (settings.stream_k != "auto")
    limits.stream_k = settings.stream_k == "on" ? StreamK::on : StreamK::off;
  return limits;
}

Status refuse_adapting(const Settings& settings) {
  if (!adapt::is_on(settings) || settings.adaptive_force != 0) return {};
  return invalid(
      "times would vary with the measured SM count; set TRUEGEMM_ADAPTIVE_SM_COUNT=0 or "
      "TRUEGEMM_ADAPTIVE_SM_COUNT_FORCE, or measure adaptation with bench --cotenant");
}

SmHint forced_hint(const Settings& settings) {
  return {adapt::is_on(settings) ? static_cast<int>(settings.adaptive_force) : 0};
}

}  // namespace tg
