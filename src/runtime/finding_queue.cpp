#include "runtime/finding_queue.h"

#include "record/finding_text.h"

namespace tg {

truegemm_finding public_form(const Finding& finding, const std::string& message) {
  truegemm_finding out = truegemm_default_finding();
  out.kind = static_cast<truegemm_kind>(finding.fault.kind);
  out.origin = static_cast<truegemm_origin>(finding.fault.origin);
  out.call = finding.call;
  out.m = finding.shape.sizes[0];
  out.n = finding.shape.sizes[1];
  out.k = finding.shape.sizes[2];
  out.batch_index = finding.fault.at.batch;
  out.row = finding.fault.at.row;
  out.column = finding.fault.at.col;
  message.copy(out.message, sizeof out.message - 1);
  finding.label.copy(out.label, sizeof out.label - 1);
  finding.layer.copy(out.layer, sizeof out.layer - 1);
  if (finding.capture.size() < sizeof out.capture)
    finding.capture.copy(out.capture, sizeof out.capture);
  return out;
}

void FindingQueue::post(const Finding& finding) {
  // A full queue drops the newest findings, because the earliest ones explain the rest. As much
  // room again is kept for those that begin an incident.
  constexpr size_t kMostWaiting = 1024;
  const std::lock_guard lock(mutex_);
  if (callback_ != nullptr) {
    const truegemm_finding out = public_form(finding, finding_text(finding, nullptr));
    callback_(&out, user_);
  } else if (waiting_.size() < kMostWaiting * (finding.begins_incident() ? 2 : 1)) {
    waiting_.push_back(finding);
  }
}

std::optional<Finding> FindingQueue::take() {
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) return std::nullopt;
  Finding oldest = std::move(waiting_.front());
  waiting_.pop_front();
  return oldest;
}

void FindingQueue::set_callback(truegemm_finding_callback callback, void* user) {
  const std::lock_guard lock(mutex_);
  callback_ = callback;
  user_ = user;
}

}  // namespace tg
