// JSON from a file that anyone may have written. The library is slow to compile, so only the two
// readers include this.
#pragma once

#include <nlohmann/json.hpp>

#include "core/status.h"

namespace tg::diagnose {

// Not the ordered kind, which takes quadratic time over a header of many tensors.
using JsonInput = nlohmann::json;

// Throws if it is not JSON.
JsonInput parse_json(std::string_view source);

// Throws for a fraction or a huge number, which the library would convert.
int64_t integer_in(const JsonInput& json);

// Says of an exception from any of these that `part` of the file is damaged.
Status damaged(std::string_view part, const std::exception& error);

}  // namespace tg::diagnose
