#include "runtime/followed_operators.h"

#include <atomic>

namespace tg {
namespace {

std::atomic<bool> is_active = false;
thread_local bool is_thread_followed = false;

}  // namespace

void set_operators_active(bool active) { is_active = active; }
void set_thread_followed(bool followed) { is_thread_followed = followed; }

bool is_followed(const CallRecord& record, const Finding& finding) {
  if (!is_active) return false;
  // No operator runs when a graph is replayed.
  if (record.gpu != nullptr) return !record.is_in_graph;
  // A thread without Python is one of PyTorch's own, and works for an operator of another.
  return is_thread_followed || finding.stack.empty();
}

}  // namespace tg
