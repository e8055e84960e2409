// An array of numbers, as .npy and safetensors files hold them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/status.h"
#include "core/type.h"

namespace tg::diagnose {

using Shape = std::vector<int64_t>;

struct Array {
  static constexpr int64_t kMostElements = int64_t{1} << 30;
  static constexpr size_t kMostAxes = 32;

  Type type = Type::none;
  Shape shape;
  std::vector<char> bytes;  // Row-major, in this machine's byte order.

  int64_t elements() const { return static_cast<int64_t>(bytes.size()) / size_of(type); }
};

// Returns the size of an array's data. The shape comes from a file, so this fails if it has a
// negative size or exceeds Array's limits.
Result<int64_t> bytes_needed(const Shape& shape, int element_bytes);

// Fails unless the array of a capture has this shape and type. A complex one has a last axis of 2.
Status require_shape(std::string_view name, const Array& array, Shape shape, Type type);

// Returns, for example, "(3, 4)".
std::string to_text(const Shape& shape);

// Lists the first few names of a file's tensors, for a message.
std::string to_text(const std::vector<std::string>& names);

struct IntegerType {
  int bytes;
  bool is_signed;
};

// Makes an array of integers in this machine's byte order. If `raw` is a 16-bit or an FP8 type of
// their size, they are its bit patterns. Otherwise they become i8, i32 or f64, with the same
// values.
Result<Array> array_of_integers(std::span<const char> bytes, IntegerType type, Shape shape,
                                Type raw);

// NumPy has no bf16 or FP8, and saves them as raw bytes or as integers. `raw` says which type those
// are.
Result<Array> parse_npy(std::string_view bytes, Type raw = Type::none);

}  // namespace tg::diagnose
