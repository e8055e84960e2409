#include "cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "platform/log.h"
#include "platform/process.h"
#include "platform/terminal.h"

namespace tg::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : is_shown_(is_terminal(STDERR_FILENO)) {}

void ProgressBar::draw() const {
  constexpr int kCells = 24;
  if (!is_shown_) return;
  const int full = static_cast<int>(share_ * kCells);
  const std::string line = text("[{}{}] {:3.0f}%  {}  {}", std::string(full, '#'),
                                std::string(kCells - full, '-'), 100 * share_, amount_, label_);
  // A line that wraps could not be erased.
  write_to_stderr(text("{}{}", kEraseLine, printable(line).substr(0, terminal_columns() - 1)));
}

void ProgressBar::count(size_t done, size_t total, const std::string& label) {
  const std::lock_guard lock(mutex_);
  share_ = static_cast<double>(done) / static_cast<double>(std::max<size_t>(total, 1));
  amount_ = text("{}/{}", done, total);
  label_ = label;
  draw();
}

void ProgressBar::follow_clock(double seconds) {
  if (!is_shown_) return;
  const auto show = [this, seconds, start_ns = steady_ns()] {
    const double passed = 1e-9 * static_cast<double>(steady_ns() - start_ns);
    // The work may take longer than it was given, and is not done until the bar has gone.
    share_ = std::min(passed / seconds, 0.99);
    amount_ = text("{:.0f} of about {:.0f} s", passed, seconds);
    draw();
  };
  show();
  clock_ = std::thread([this, show] {
    std::unique_lock lock(mutex_);
    while (!finished_.wait_for(lock, std::chrono::milliseconds(250), [this] { return !is_shown_; }))
      show();
  });
}

void ProgressBar::set_label(const std::string& label) {
  const std::lock_guard lock(mutex_);
  label_ = label;
}

void ProgressBar::around(const std::function<void()>& write) {
  const std::lock_guard lock(mutex_);
  if (is_shown_) write_to_stderr(kEraseLine);
  write();
  draw();
}

void ProgressBar::finish() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(is_shown_, false)) write_to_stderr(kEraseLine);
  }
  finished_.notify_all();
  if (clock_.joinable()) clock_.join();
}

}  // namespace tg::cli
