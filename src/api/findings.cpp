// The part of the C API that labels findings, and hands them to the program.
#include "api/guarded.h"
#include "api/structs.h"
#include "platform/labels.h"
#include "record/finding_text.h"
#include "record/json.h"
#include "runtime/runtime.h"

using tg::guarded;
using tg::invalid;
using tg::Runtime;
using tg::Status;

truegemm_status truegemm_set_label(const char* label) {
  return guarded([&] {
    tg::set_label(label);
    return Status();
  });
}

truegemm_status truegemm_set_layer(const char* layer) {
  return guarded([&] {
    tg::set_layer(layer);
    return Status();
  });
}

truegemm_status truegemm_place_nan(const char* last_clean, const char* first_bad) {
  return guarded([&]() -> Status {
    if (first_bad == nullptr) return tg::invalid("first_bad is NULL");
    Runtime::get().publisher().place_nan(last_clean != nullptr ? tg::tidy_name(last_clean) : "",
                                         tg::tidy_name(first_bad));
    return {};
  });
}

truegemm_status truegemm_watch() {
  return guarded([&] {
    Runtime::get().policy().start_watching();
    Runtime::set_unwatched(false);
    return Status();
  });
}

truegemm_status truegemm_unwatch() {
  return guarded([&] {
    Runtime::set_unwatched(true);
    Runtime::get().policy().stop_watching();
    return Status();
  });
}

truegemm_status truegemm_set_printing(int printing) {
  return guarded([&] {
    Runtime::get().publisher().set_printing(printing != 0);
    return Status();
  });
}

truegemm_status truegemm_allow_non_finite(int allowed) {
  return guarded([&] {
    Runtime::get().publisher().allow_non_finite(allowed != 0);
    return Status();
  });
}

truegemm_status truegemm_forget_incidents() {
  return guarded([&] {
    Runtime::get().publisher().forget_incidents();
    return Status();
  });
}

truegemm_status truegemm_end_episode() {
  return guarded([&] {
    Runtime::get().publisher().end_episode();
    return Status();
  });
}

truegemm_status truegemm_add_cell(const char* file, const char* name, const char* source) {
  return guarded([&]() -> Status {
    if (file == nullptr || name == nullptr || source == nullptr)
      return invalid("file, name or source is NULL");
    Runtime::get().publisher().add_cell(file, tg::tidy_name(name), source);
    return {};
  });
}

truegemm_status truegemm_get_count(const char* name, uint64_t* count) {
  return guarded([&]() -> Status {
    if (name == nullptr || count == nullptr) return invalid("name or count is NULL");
    const tg::Report report{.totals = Runtime::get().counts().totals()};
    const bool is_checked = std::string_view(name) == "checked";
    if (!is_checked && !report.totals.contains(name))
      return invalid("there is no count '{}'", name);
    *count = is_checked ? report.checked() : report.total(name);
    return {};
  });
}

truegemm_status truegemm_poll_finding(truegemm_finding* finding, int* found) {
  return guarded([&] {
    return tg::write_finding(finding, found, []() -> std::optional<truegemm_finding> {
      const std::optional<tg::Finding> next = Runtime::get().publisher().queue().take();
      if (!next) return std::nullopt;
      return tg::public_form(*next, tg::finding_text(*next, nullptr));
    });
  });
}

truegemm_status truegemm_poll_finding_json(const char** json) {
  return guarded([&]() -> Status {
    if (json == nullptr) return invalid("json is NULL");
    // It is never destroyed, because a call may come from a destructor that runs later.
    static thread_local auto* kept = new std::string;
    const std::optional<tg::Finding> next = Runtime::get().publisher().queue().take();
    if (next) *kept = tg::json_for_program(*next);
    *json = next ? kept->c_str() : nullptr;
    return {};
  });
}

truegemm_status truegemm_set_finding_callback(truegemm_finding_callback callback, void* user) {
  return guarded([&]() -> Status {
    Runtime::get().publisher().queue().set_callback(callback, user);
    return {};
  });
}

truegemm_status truegemm_drain(double timeout_seconds) {
  return guarded([&]() -> Status {
    if (!(timeout_seconds >= 0)) return invalid("timeout_seconds is {}", timeout_seconds);
    const size_t left = Runtime::get().drain(timeout_seconds);
    if (left == 0) return {};
    return {tg::Code::timed_out, tg::text("{} still had no verdict", tg::counted(left, "call"))};
  });
}
