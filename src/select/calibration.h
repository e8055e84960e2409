// Finds out whether the program's BLAS is far slower than our kernels, before it gets a large call.
// The reference BLAS is, and so is a library that has not recognised the CPU. A Contest would find
// that too, but only after several calls, and many programs make just one.
//
// Both multiply a corner of the call's own A and B, into a D of ours. A small corner says little
// about how they scale, so our kernels then get one thread, the library gets all of its own, and we
// must still win clearly. Waking its threads can make even a good library slow on such a corner. So
// it must first prove slow on one that is too small for any library to use threads.
#pragma once

#include <functional>

#include "select/choose.h"

namespace tg {

struct Calibration {
  double speedup = 0;  // The library's time over ours, or 0 if one of them could not be timed.
  double library_ns_per_flop = 0;  // On a corner, which stays in the cache.

  // Returns whether the problem is large enough to repay the time.
  static bool is_worthwhile(const Problem& problem);
  // The request must have operands and a library.
  static Calibration measure(const SelectionRequest& request, const Backend& backend);

  bool library_is_slow() const { return speedup > 2; }
  // Such a library is slow on any size, so it need not soon be given a whole call.
  bool library_is_far_slower() const { return speedup > 4; }
  // Only a library without cache blocking can be this slow.
  bool library_is_unblocked() const { return speedup > 8; }

  // An unblocked library reads all of one input for each column of D. So its speed depends on which
  // cache can hold that input, and on the length of its loops. Returns the input's bytes, or 0 if
  // the corner's speed holds for this problem, or if timing it would take too long.
  int64_t bytes_read_for_each_column(const Problem& problem) const;
  // Times the library on single columns of such a problem, and returns its time for each flop.
  double time_columns(const SelectionRequest& request) const;
  // Returns what that time says of the library's time for each flop of the whole problem.
  double ns_per_flop_given(double column_ns_per_flop) const;
};

// Calls `time_once` until its times stop falling or come near `floor`, and returns the least. It
// calls it at least twice, because the first run finds cold caches.
//
// A last-level cache takes in a large input only bit by bit. On an Ice Lake, the reference BLAS's
// second pass over 8 MB takes 1.7 times as long as its twelfth, and all later ones are as fast.
double settled_time(const std::function<double()>& time_once, double floor, int64_t most_runs);

}  // namespace tg
