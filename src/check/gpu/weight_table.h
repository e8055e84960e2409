// Remembers the checksums of weights, so that a check need not read them again.
//
// A product's check compares x D with (x A) B. While A and x stay the same, so does x A, which has
// only k elements. This table gives such an A a place for them in device memory.
//
// Nothing tells us when a program writes A, so the remembered sums are never trusted to accuse a
// call. If A has changed, the comparison fails. The scan kernel then sums A again, and judges the
// call by the new sums. So a place may be given to other weights at any time, even while calls that
// use it are in flight: that costs only time.
//
// A call outside a graph gets a place only once the fingerprint of its A has stayed the same for a
// few calls, which leaves out activations and weights that are being trained.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "check/gpu/state.h"
#include "platform/device.h"

namespace tg {

class WeightTable {
 public:
  struct Place {
    WeightHeader* header = nullptr;  // The sums follow it. It is null if there is no place.
    uint32_t seed = 0;               // It tells these sums from any that were there before.
  };

  // Returns a hash of all that x A depends on, apart from x and the contents of memory. The product
  // must have D column-major. Its leading bits depend only on A's shape. Keys that collide cost
  // only time.
  static uint64_t key_of(const Gemm& gemm, bool with_row_scales);
  static int64_t bytes_for(int64_t k) {
    return round_up<int64_t>(kWeightHeaderBytes + 2 * sizeof(float) * round_up<int64_t>(k, 8), 128);
  }

  void assign(char* data, int64_t bytes);

  // For a call outside a graph. Returns no place unless A seems to be constant.
  Place find_if_constant(uint64_t key, int64_t k);
  // Returns whether a captured call should take its A for constant, which it does unless matrices
  // of that shape have been seen to change. The first answer for a shape stands, because every
  // capture of a call must get the same kernels.
  bool suits_graphs(uint64_t key);
  // For a captured call. The place is kept as long as the graph is. Returns none if there is no
  // room.
  Place find_for_graph(uint64_t key, int64_t k, uint64_t capture, const GraphLifetime& graph);
  // Takes the fingerprint that a finished call has reported. 0 says that A has changed.
  void observe(uint64_t key, uint32_t fingerprint);

 private:
  // Summing A into its place costs about as much as an ordinary check, so A must seem likely to
  // last. One that changed soon after, such as an activation that three products share, needs more.
  static constexpr int kFewestRepeats = 2;
  static constexpr int kMostRepeats = 64;

  struct Entry {
    uint32_t fingerprint = 0;
    int repeats = 0;  // How often in a row that fingerprint has come again.
    int repeats_needed = kFewestRepeats;
    uint64_t last_use = 0;
    int64_t offset = -1;  // Of its place, or -1.
    uint32_t seed = 0;
    std::map<uint64_t, GraphLifetime> graphs;  // By the id of their capture.
  };

  struct Shape {
    int repeats_over_changes = 0;  // Among the recent fingerprints of matrices of this shape.
    std::optional<bool> suits_graphs;
  };

  // Returns null if there are too many shapes.
  Shape* shape_of(uint64_t key);
  Place place_of(Entry& entry, int64_t k);
  std::optional<int64_t> find_gap(int64_t bytes) const;
  // Forgets the entries that no graph holds, and that the last `uses` calls did not use.
  void forget_unused(uint64_t uses);

  char* data_ = nullptr;
  int64_t bytes_ = 0;
  std::mutex mutex_;
  std::unordered_map<uint64_t, Entry> entries_;
  std::unordered_map<uint64_t, Shape> shapes_;
  std::map<int64_t, int64_t> taken_;  // From the start of each place to its end.
  uint64_t uses_ = 0;
  uint64_t next_search_ = 0;  // A table that is full is not searched again until that use.
};

}  // namespace tg
