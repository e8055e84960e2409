// A process that may crash or hang, and that we only listen to.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/status.h"

namespace tg::diagnose {

class Child {
 public:
  // Where it writes to us. A library may print on stdout.
  static constexpr int kDescriptor = 3;

  enum class Heard { all, end, silence };

  // `variables` are added to our own, and `input` is its stdin.
  static Result<std::unique_ptr<Child>> start(const std::vector<std::string>& command,
                                              const std::map<std::string, std::string>& variables,
                                              std::string_view input);

  Child() = default;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Adds `size` bytes to `bytes`, or as many as come before its end or `seconds` have passed.
  Heard read(std::string& bytes, size_t size, double seconds) const;

  // Kills it if it still runs, and returns its wait status.
  int end();

  // After its end: "Segmentation fault" or "exit status 2", with the last line that it printed.
  std::string ending_text();

 private:
  pid_t pid_ = 0;
  int wait_status_ = 0;
  int pipe_ = -1;
  int printed_ = -1;
};

double seconds_now();

}  // namespace tg::diagnose
