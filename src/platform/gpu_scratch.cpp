#include "platform/gpu_scratch.h"

namespace tg {

using cuda::check;
using cuda::driver;

Result<std::unique_ptr<GpuScratch>> GpuScratch::reserve(size_t bytes) {
  const OutsideCapture outside_capture;
  auto scratch = std::make_unique<GpuScratch>();
  TG_TRY(
      check(driver().create_event(&scratch->last_use_, cuda::kEventNoTiming), "creating an event"));
  TG_TRY(check(driver().allocate(&scratch->data_, bytes), "reserving scratch memory"));
  scratch->bytes_ = bytes;
  return scratch;
}

GpuScratch::Lease::Lease(GpuScratch* scratch, cuda::Stream stream) : stream_(stream) {
  unsigned long long id = 0;
  if (scratch == nullptr || is_capturing(stream) || driver().stream_id(stream, &id) != 0) return;
  std::unique_lock lock(scratch->mutex_);
  if (id != scratch->owner_) {
    const OutsideCapture outside_capture;
    if (driver().query_event(scratch->last_use_) != 0) return;
    scratch->owner_ = id;
  }
  scratch_ = scratch;
  lock_ = std::move(lock);
}

GpuScratch::Lease::~Lease() {
  if (scratch_ != nullptr) driver().record_event(scratch_->last_use_, stream_);
}

}  // namespace tg
