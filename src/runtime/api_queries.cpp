// The part of the C API that reads back a preference, so that a scope can restore it.
#include "runtime/controls.h"
#include "runtime/guarded.h"
#include "runtime/runtime.h"

truegemm_status truegemm_get_deterministic(int* deterministic) {
  return tg::guarded([&]() -> tg::Status {
    if (deterministic == nullptr) return tg::invalid("deterministic is NULL");
    const tg::Leaning leaning = tg::current_leaning(tg::Runtime::get().settings());
    *deterministic = leaning.process->deterministic ? 1 : 0;
    return {};
  });
}
