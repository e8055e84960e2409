// C++ ownership and exceptions over truegemm.h.
#pragma once

#include <truegemm/truegemm.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace truegemm {

class Error : public std::runtime_error {
 public:
  explicit Error(truegemm_status status) : runtime_error(truegemm_last_error()), status_(status) {}
  truegemm_status status() const noexcept { return status_; }

 private:
  truegemm_status status_;
};

inline void check(truegemm_status status) {
  if (status != TRUEGEMM_OK) throw Error(status);
}

class Plan {
 public:
  explicit Plan(const truegemm_problem& problem,
                const truegemm_options& options = truegemm_default_options()) {
    truegemm_plan* plan = nullptr;
    check(truegemm_plan_create(&problem, &options, &plan));
    plan_.reset(plan);
  }

  void launch(const truegemm_arguments& arguments) const {
    check(truegemm_launch(plan_.get(), &arguments));
  }
  size_t workspace_bytes() const noexcept { return truegemm_plan_workspace(plan_.get()); }
  std::string_view backend() const noexcept { return truegemm_plan_backend(plan_.get()); }

 private:
  std::unique_ptr<truegemm_plan, void (*)(truegemm_plan*)> plan_{nullptr, truegemm_plan_destroy};
};

inline std::optional<truegemm_finding> poll_finding() {
  truegemm_finding finding = truegemm_default_finding();
  int found = 0;
  check(truegemm_poll_finding(&finding, &found));
  return found != 0 ? std::optional(finding) : std::nullopt;
}

}  // namespace truegemm
