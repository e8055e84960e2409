// Hands findings to the program. It keeps them until they are polled, or passes each to a callback.
#pragma once

#include <truegemm/truegemm.h>

#include <deque>
#include <mutex>
#include <optional>

#include "core/finding.h"

namespace tg {

// Converts a finding to the struct of the C API.
truegemm_finding public_form(const Finding& finding, const std::string& message);

class FindingQueue {
 public:
  void post(const Finding& finding);
  std::optional<Finding> take();

  // Once this returns, the old callback is not running and never will again.
  void set_callback(truegemm_finding_callback callback, void* user);

 private:
  std::mutex mutex_;
  std::deque<Finding> waiting_;
  truegemm_finding_callback callback_ = nullptr;
  void* user_ = nullptr;
};

}  // namespace tg
