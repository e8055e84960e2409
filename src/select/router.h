// Remembers what --fast decided for each problem of one context.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "backends/backend.h"

namespace tg {

class Router {
 public:
  explicit Router(const Limits& limits) : limits_(limits) {}

  // Null leaves the call to the program's library.
  std::shared_ptr<const Plan> route(const Problem& problem, int sm_count_target);

 private:
  struct Key {
    Problem problem;
    int sm_count_target;
    bool operator==(const Key&) const = default;
  };
  struct Hash {
    size_t operator()(const Key& key) const;
  };

  Limits limits_;
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<const Plan>, Hash> decided_;
};

}  // namespace tg
