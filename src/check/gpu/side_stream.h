// A stream of ours, in which a check sums a call's inputs while the call runs.
//
// The sums are bound by memory and a large product is not, and its last wave leaves some SMs idle.
// The call's own stream waits for the sums before its scan kernel, so the program still cannot
// write an input that they have yet to read.
//
// It serves one of the program's streams at a time. Otherwise a stream that is waiting for
// something could hold up another.
#pragma once

#include "platform/device.h"

namespace tg {

class SideStream {
 public:
  // The stream and its events are never destroyed.
  static Result<SideStream> create(const Device& gpu) {
    const Result<Stream> stream = gpu.create_stream(Device::Priority::normal, kDoing);
    TG_TRY(stream);
    const Result<Event> event = gpu.create_event(Device::Timing::off, kDoing);
    TG_TRY(event);
    return SideStream(gpu, *stream, *event);
  }

  Stream stream() const { return stream_; }

  // Later work in this stream follows what `other` holds now.
  Status follow(Stream other) const { return order(other, stream_); }
  // Later work in `other` follows what this stream holds now.
  Status precede(Stream other) const { return order(stream_, other); }

 private:
  static constexpr const char* kDoing = "summing a call's inputs in a second stream";

  SideStream(const Device& gpu, Stream stream, Event event)
      : gpu_(&gpu), stream_(stream), event_(event) {}

  Status order(Stream first, Stream second) const {
    TG_TRY(gpu_->record(event_, first, kDoing));
    return gpu_->order_after(event_, second, kDoing);
  }

  const Device* gpu_;
  Stream stream_;
  Event event_;
};

}  // namespace tg
