// The scan of one operator's tensors, written once for the host and for a GPU.
//
// Nearly always the outputs are finite, and are read at most once. Otherwise the scan gathers,
// while the tensors still exist, all that the host may later need to explain the value: which
// inputs were already bad, their elements at that place, and copies if they are small.
//
// A Team says how the work is shared. On a GPU its workers are the warps of a grid, and on the host
// it is one worker with one lane. scan.cu and scanner.cpp define them.
#pragma once

#include <algorithm>

#include "check/operators/scan.h"
#include "core/evidence.h"

namespace tg::operators {

template <typename Team>
class Scan {
 public:
  TG_HOST_DEVICE Scan(const Task& task, const Tensor* tensors, Tally& tally)
      : task_(task), tensors_(tensors), count_(task.request.tensors), tally_(tally) {}

  // Returns magnitude_bits() that the outputs cannot exceed, or 0 if they have to be read.
  TG_HOST_DEVICE uint32_t proven_bound() const {
    // This covers the operator's rounding, and the low bits that magnitude_bits() drops.
    constexpr double kRounding = 1.02;
    const Request& request = task_.request;
    if (request.gain == 0) return 0;
    double combined = request.multiplies ? 1 : 0;
    for (int t = 0; t < count_; ++t) {
      if (tensors_[t].earlier == 0) continue;
      const uint64_t bits = uint64_t{earlier_bound(t)} << 32;
      double own = 0;
      memcpy(&own, &bits, sizeof own);
      own = std::max(own, 1.0);  // A NaN stays one.
      combined = request.multiplies ? combined * own : combined + own;
    }
    double bound = kRounding * request.gain;
    for (int i = 0; i < request.power; ++i) bound *= combined < 1 ? 1 : combined;
    return bound < request.limit ? magnitude_bits(bound) : 0;
  }

  // Returns whether it has written the report.
  TG_HOST_DEVICE bool run(Team& team) const {
    read(team, true);
    if (Team::fresh(tally_.largest) < kInfiniteMagnitude &&
        task_.request.copying != Copying::always) {
      return false;
    }
    read(team, false);
    team.step(1, [&](int64_t worker, int64_t) {
      if (worker == 0 && Team::lane() == 0) write_report();
      Team::flush_to_host();
    });
    team.step(pieces(true) + pieces(false), [&](int64_t worker, int64_t workers) {
      for (int t = 0; t < count_; ++t) {
        if (const uint64_t place = Team::fresh(tally_.copy[t]); place != 0)
          copy(tensors_[t], task_.ring + place - 1, worker, workers);
      }
      Team::flush_to_host();
    });
    return true;
  }

  // One thread calls it, after all the others have finished.
  TG_HOST_DEVICE void conclude(uint32_t largest, bool has_report) const {
    task_.history->largest[task_.ticket % kRememberedScans] = largest;
    task_.history->last_end_ns = Team::now_ns();
    *static_cast<volatile uint64_t*>(task_.status) = 2 * task_.ticket + (has_report ? 1 : 0);
  }

  TG_HOST_DEVICE int64_t pieces(bool of_outputs) const {
    int64_t total = 0;
    for (int t = 0; t < count_; ++t)
      total += tensors_[t].is_output == of_outputs ? tensors_[t].pieces() : 0;
    return total;
  }

 private:
  TG_HOST_DEVICE uint32_t earlier_bound(int t) const {
    return Team::fresh(task_.history->largest[tensors_[t].earlier % kRememberedScans]);
  }

  // Elements are counted in the order of memory if the tensor is dense, and otherwise by flat
  // index.
  TG_HOST_DEVICE static int64_t offset_of(const Tensor& tensor, int64_t element) {
    if (tensor.is_dense) return element;
    int64_t offset = 0;
    for (int axis = tensor.axes - 1; axis >= 0; --axis) {
      offset += element % tensor.sizes[axis] * tensor.strides[axis];
      element /= tensor.sizes[axis];
    }
    return offset;
  }

  TG_HOST_DEVICE static int64_t flat_index_of(const Tensor& tensor, int64_t element) {
    if (!tensor.is_dense) return element;
    int64_t index = 0;
    for (int axis = 0; axis < tensor.axes; ++axis) {
      const int64_t size = tensor.sizes[axis];
      if (size > 1) index = index * size + element / tensor.strides[axis] % size;
    }
    return index;
  }

  TG_HOST_DEVICE void read(Team& team, bool outputs) const {
    team.step(pieces(outputs), [&](int64_t worker, int64_t workers) {
      uint32_t largest = 0;
      for (int t = 0; t < count_; ++t) {
        const Tensor& tensor = tensors_[t];
        if (tensor.is_output != outputs || tensor.type == Type::none) continue;
        const int64_t pieces = tensor.pieces();
        const uint32_t own = worker < pieces ? read_share(t, worker, workers) : 0;
        largest = std::max(largest, own);
        // The next tensor starts with the worker after this one's last. Any worker would do, so
        // the remainder is taken in 32 bits, which is much faster on a GPU.
        worker -= static_cast<uint32_t>(pieces) % static_cast<uint32_t>(workers);
        if (worker < 0) worker += workers;
      }
      if (outputs) Team::keep_largest(tally_.largest, largest);
    });
  }

  // Tallies one worker's pieces of a tensor, and returns this lane's largest magnitude_bits().
  TG_HOST_DEVICE uint32_t read_share(int t, int64_t worker, int64_t workers) const {
    const Tensor& tensor = tensors_[t];
    const int per_piece = kPieceBytes / tensor.element_bytes;
    uint64_t count[kKinds] = {};
    uint64_t inverted_first[kKinds] = {};
    uint32_t largest = 0;
    for (int64_t first = worker * per_piece; first < tensor.elements;
         first += workers * per_piece) {
      const int64_t end = first + per_piece < tensor.elements ? first + per_piece : tensor.elements;
      if (tensor.is_dense) {
        const uint32_t own =
            Team::largest_in(tensor.data + first * tensor.element_bytes,
                             static_cast<int>(end - first) * tensor.element_bytes, tensor.type);
        largest = std::max(largest, own);
        if (!Team::any(own >= kInfiniteMagnitude)) continue;
      }
      for (int64_t i = first + Team::lane(); i < end; i += Team::kLanes) {
        const double value = Team::load(tensor.type, tensor.data, offset_of(tensor, i));
        const uint32_t own = magnitude_bits(value);
        largest = std::max(largest, own);
        if (own < kInfiniteMagnitude) continue;
        const bool is_kind[kKinds] = {!(value > 0 || value < 0), value > 0, value < 0};
        for (int kind = 0; kind < kKinds; ++kind) {
          if (is_kind[kind] && count[kind]++ == 0) inverted_first[kind] = ~static_cast<uint64_t>(i);
        }
      }
    }
    if (!Team::any(largest >= kInfiniteMagnitude)) return largest;
    for (int kind = 0; kind < kKinds; ++kind) {
      Team::add_up(tally_.count[t][kind], count[kind]);
      Team::keep_largest(tally_.inverted_first[t][kind], inverted_first[kind]);
    }
    return largest;
  }

  // Returns the bits of the input's element that is broadcast to that flat index of the output.
  TG_HOST_DEVICE static uint64_t value_at(const Tensor& input, const Tensor& output,
                                          int64_t index) {
    if (input.axes > output.axes) return 0;
    int64_t offset = 0;
    for (int back = 1; back <= input.axes; ++back) {
      const int64_t position = index % output.sizes[output.axes - back];
      index /= output.sizes[output.axes - back];
      if (position < input.sizes[input.axes - back])
        offset += position * input.strides[input.axes - back];
    }
    uint64_t bits = 0;
    for (int i = 0; i < input.element_bytes; ++i) {
      const auto byte = static_cast<uint8_t>(input.data[offset * input.element_bytes + i]);
      bits |= uint64_t{byte} << (8 * i);
    }
    return bits;
  }

  TG_HOST_DEVICE bool holds(int t, int kind) const {
    return Team::fresh(tally_.count[t][kind]) != 0;
  }
  TG_HOST_DEVICE int64_t first_of(int t, int kind) const {
    return flat_index_of(tensors_[t],
                         static_cast<int64_t>(~Team::fresh(tally_.inverted_first[t][kind])));
  }

  TG_HOST_DEVICE bool is_worth_copying(int begin, int end) const {
    // 0 stands for finite values, 1 for an Inf and 2 for a NaN.
    int before = task_.request.copying == Copying::if_new_nan ? 1 : 0;
    int after = 0;
    for (int t = begin; t < end; ++t) {
      const int own = holds(t, 0) ? 2 : static_cast<int>(holds(t, 1) || holds(t, 2));
      int& worst = tensors_[t].is_output ? after : before;
      worst = std::max(worst, own);
      if (!tensors_[t].is_output || tensors_[t].earlier == 0) continue;
      const uint32_t overwritten = earlier_bound(t);
      const int was = overwritten > kInfiniteMagnitude
                          ? 2
                          : static_cast<int>(overwritten == kInfiniteMagnitude);
      before = std::max(before, was);
    }
    return after > before || task_.request.copying == Copying::always;
  }

  TG_HOST_DEVICE static uint64_t padded_bytes(const Tensor& tensor) {
    return (tensor.bytes() + 15) / 16 * 16;
  }

  // Takes adjacent bytes from the ring for these tensors, if it has room.
  TG_HOST_DEVICE void reserve_copies(int begin, int end) const {
    uint64_t bytes = 0;
    for (int t = begin; t < end; ++t) bytes += padded_bytes(tensors_[t]);
    if (bytes > task_.most_copied_bytes) return;
    uint64_t taken = 0;
    uint64_t start = 0;
    do {
      taken = Team::fresh(task_.history->copied_bytes);
      const uint64_t left = task_.ring_bytes - taken % task_.ring_bytes;
      start = bytes <= left ? taken : taken + left;
      if (start + bytes > task_.ring_limit) return;
    } while (!Team::replace(task_.history->copied_bytes, taken, start + bytes));
    task_.report->copies_begin = taken;
    task_.report->copies_end = start + bytes;
    uint64_t place = start % task_.ring_bytes;
    for (int t = begin; t < end; place += padded_bytes(tensors_[t++])) {
      tally_.copy[t] = place + 1;
      task_.report->tensors[t].copy = static_cast<int64_t>(place);
    }
  }

  TG_HOST_DEVICE void write_report() const {
    Report& report = *task_.report;
    report.ticket = task_.ticket;
    report.elapsed_ns = Team::now_ns() - Team::fresh(task_.history->last_end_ns);
    report.copies_begin = report.copies_end = 0;
    bool has_chosen = false;
    for (int begin = 0, end = 0; begin < count_; begin = end) {
      for (; end < count_ && tensors_[end].part == tensors_[begin].part; ++end) {
        const Tensor& tensor = tensors_[end];
        TensorReport& own = report.tensors[end];
        own.copy = -1;
        for (int kind = 0; kind < kKinds; ++kind) {
          own.count[kind] = static_cast<int64_t>(Team::fresh(tally_.count[end][kind]));
          own.first[kind] = holds(end, kind) ? first_of(end, kind) : 0;
          const bool has_value =
              task_.request.is_pointwise && !tensor.is_output && holds(begin, kind);
          own.value[kind] =
              has_value ? value_at(tensor, tensors_[begin], first_of(begin, kind)) : 0;
        }
      }
      if (has_chosen || !is_worth_copying(begin, end)) continue;
      has_chosen = true;
      reserve_copies(begin, end);
    }
  }

  TG_HOST_DEVICE static void copy(const Tensor& tensor, char* to, int64_t worker, int64_t workers) {
    const int size = tensor.element_bytes;
    for (int64_t at = worker * kPieceBytes; at < tensor.bytes(); at += workers * kPieceBytes) {
      const int64_t end = at + kPieceBytes < tensor.bytes() ? at + kPieceBytes : tensor.bytes();
      if (tensor.is_dense) {
        Team::copy(to + at, tensor.data + at, static_cast<int>(end - at));
        continue;
      }
      for (int64_t i = at / size + Team::lane(); i < end / size; i += Team::kLanes) {
        const char* from = tensor.data + offset_of(tensor, i) * size;
        for (int byte = 0; byte < size; ++byte) to[i * size + byte] = from[byte];
      }
    }
  }

  const Task& task_;
  const Tensor* tensors_;
  int count_;
  Tally& tally_;
};

}  // namespace tg::operators
