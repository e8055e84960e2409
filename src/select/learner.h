// Keeps a Contest for each class of host problem that --fast has seen, and their results between
// runs.
//
// A class is one routine of one library with a number of threads, the types and transposes, and
// sizes that agree in their first two binary digits. Its contest starts from the result of an
// earlier run, or else from a calibration, or else from the rules.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "select/calibration.h"
#include "select/contest.h"
#include "select/learned_file.h"

namespace tg {

struct ProblemClass {
  ProblemClass(const Contest::Prior& pipeline, const Contest::Prior& short_path)
      : in_pipeline(pipeline), on_short_path(short_path) {}

  // A call on the short path costs so much less that its times cannot be compared with the others'.
  Contest in_pipeline;
  Contest on_short_path;
  std::string key;  // The first cells of its rows in the file.
  // These two are for TRUEGEMM_EXPLAIN. The second gives the reason for the first leader.
  std::string label;
  std::string why;
};

class Learner {
 public:
  explicit Learner(bool explains) : explains_(explains) {}

  // Names the tuning file, beside which the results are kept. They are read at the first need.
  void use_file(std::string path);

  // Enters `own`, a plan of ours, in the contest of the request's class. `usual` is what the rules
  // or the tuning file chose. The request must have a host library.
  Choice enter(const SelectionRequest& request, const Choice& usual, Choice own);

  // Call it when a round has ended. It writes the file at most once a second.
  void note_result(const ProblemClass& problems, const Contest& contest);
  // Writes the results that are new.
  void save();

  // Returns the time that calibrations have taken since this was last called.
  int64_t take_calibrating_ns() {
    return calibrating_ns_.load(std::memory_order_relaxed) != 0 ? calibrating_ns_.exchange(0) : 0;
  }

 private:
  // The library, the threads and the layouts, which is all that a calibration depends on.
  using Family = std::tuple<const HostLibrary*, int, uint8_t>;
  using Key = std::tuple<Family, const Backend*, int, std::array<int64_t, 4>>;

  // The caller of these holds the lock.
  std::unique_ptr<ProblemClass> new_class(const SelectionRequest& request, const Key& key,
                                          const Choice& usual, const Choice& own);
  // The speedup is 0 unless a calibration shows that the library is slow.
  Contest::Prior calibrated(const SelectionRequest& request, const Family& family,
                            const Backend& backend);
  double library_ns_per_flop(const SelectionRequest& request, const Family& family,
                             const Calibration& calibration);
  const LearnedResults& kept();
  void write_file();

  const bool explains_;
  std::mutex mutex_;
  std::string path_;
  std::optional<LearnedResults> kept_;
  // The contests that have had a round, by the keys of their rows, and the speedups last written.
  std::map<std::string, std::pair<const Contest*, double>> results_;
  int64_t next_save_ns_ = 0;
  std::atomic<int64_t> calibrating_ns_ = 0;
  std::map<Key, std::unique_ptr<ProblemClass>> classes_;
  std::map<std::pair<Family, bool>, Calibration> calibrations_;
  // An unblocked library's time for each flop, by the binary digits of the bytes that it rereads.
  std::map<std::pair<Family, int>, double> column_times_;
};

}  // namespace tg
