#include "cli/child_environment.h"

#include <unistd.h>

#include <cstdlib>

#include "platform/library.h"
#include "record/run_folder.h"
#include "runtime/environment.h"

namespace tg::cli {
namespace {

void prepend_to(const char* name, const std::string& entry) {
  const char* old = std::getenv(name);
  set_variable(name, old != nullptr && *old != '\0' ? text("{}:{}", entry, old) : entry);
}

// Python imports the first `sitecustomize` on its path before it runs a script.
Status add_layer_hook() {
  const std::filesystem::path hook = own_library_path("truegemm/startup/sitecustomize.py");
  if (access(hook.c_str(), R_OK) != 0)
    return invalid("--layers and --ops need {}, which is missing", hook.string());
  prepend_to("PYTHONPATH", hook.parent_path());
  return {};
}

}  // namespace

void set_variable(const std::string& name, const std::string& value) {
  setenv(name.c_str(), value.c_str(), 1);
}

Status add_preload() {
  const std::filesystem::path library = own_library_path("libtruegemm_preload.so");
  if (access(library.c_str(), R_OK) != 0) return invalid("{} is missing", library.string());
  if (library.string().find(':') != std::string::npos) {
    return invalid("{} cannot be preloaded, as its path has a colon", library.string());
  }
  // LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
  const bool spaced = library.string().find(' ') != std::string::npos;
  if (spaced) prepend_to("LD_LIBRARY_PATH", library.parent_path());
  prepend_to("LD_PRELOAD", spaced ? library.filename() : library);
  // The preload library makes this AddressSanitizer's default too, but a program may have defaults
  // of its own.
  prepend_to("ASAN_OPTIONS", "verify_asan_link_order=0");
  const Settings settings = environment_settings().settings;
  return settings.layers || settings.ops ? add_layer_hook() : Status();
}

Result<std::filesystem::path> begin_run(const Settings& settings,
                                        const std::vector<std::string>& command) {
  Result<std::filesystem::path> folder = make_run_folder(settings.out, settings.run_id, command);
  set_variable("TRUEGEMM_OUT", folder.ok() ? folder->parent_path() : "");
  set_variable("TRUEGEMM_RUN_ID", settings.run_id);
  set_variable("TRUEGEMM_QUIET_EXIT", folder.ok() ? "1" : "0");
  return folder;
}

}  // namespace tg::cli
