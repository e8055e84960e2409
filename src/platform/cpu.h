// What this CPU can run.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tg {

// Vector code is compiled once for each of these. Each includes the ones before it.
enum class Isa { portable, avx2, avx512 };
inline constexpr std::array<std::string_view, 3> kIsaNames = {"portable", "avx2", "avx512"};

Isa best_isa();
std::string cpu_name();

// Of one core.
int64_t l2_bytes();

}  // namespace tg
