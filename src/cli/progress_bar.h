// A bar on the last line of a terminal, for the commands that take a while. If stderr is not a
// terminal, it shows nothing.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace tg::cli {

class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { finish(); }

  bool is_shown() const { return is_shown_; }

  // Shows that `done` of `total` items are done. Nothing runs between two calls, so the bar does
  // not disturb timings.
  void count(size_t done, size_t total, const std::string& label);
  // Makes a thread fill the bar over about that many seconds.
  void follow_clock(double seconds);
  void set_label(const std::string& label);

  // Runs `write`, which prints whole lines, with the bar out of their way.
  void around(const std::function<void()>& write);
  // Removes the bar.
  void finish();

 private:
  void draw() const;

  std::mutex mutex_;
  bool is_shown_;
  double share_ = 0;
  std::string amount_;
  std::string label_;
  std::condition_variable finished_;
  std::thread clock_;
};

}  // namespace tg::cli
