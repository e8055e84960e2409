// Element types, as data.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/portable.h"

namespace tg {

// In the order of truegemm_type. `none` marks an absent operand.
enum class Type : uint8_t { none, f64, f32, f16, bf16, e4m3, e5m2 };

TG_HOST_DEVICE constexpr int size_of(Type type) {
  if (type == Type::f64) return 8;
  if (type == Type::f32) return 4;
  return type == Type::f16 || type == Type::bf16 ? 2 : 1;
}

TG_HOST_DEVICE constexpr bool is_fp8(Type type) { return type == Type::e4m3 || type == Type::e5m2; }

struct TypeInfo {
  std::string_view name;
  int fraction_bits;
  double unit_roundoff;
  double smallest_normal;
  double largest;
};

inline constexpr std::array<TypeInfo, 7> kTypes = {{
    {"none", 0, 0, 0, 0},
    {"f64", 52, 0x1p-53, 0x1p-1022, 0x1.fffffffffffffp1023},
    {"f32", 23, 0x1p-24, 0x1p-126, 0x1.fffffep127},
    {"f16", 10, 0x1p-11, 0x1p-14, 65504},
    {"bf16", 7, 0x1p-8, 0x1p-126, 0x1.fep127},
    {"e4m3", 3, 0x1p-4, 0x1p-6, 448},
    {"e5m2", 2, 0x1p-3, 0x1p-14, 57344},
}};

constexpr const TypeInfo& info(Type type) { return kTypes[static_cast<size_t>(type)]; }

}  // namespace tg
