#include "diagnose/files/array.h"

#include <algorithm>
#include <cstring>

#include "core/formula.h"

namespace tg::diagnose {
namespace {

constexpr std::pair<std::string_view, Type> kNumpyTypes[] = {{"f8", Type::f64},
                                                             {"f4", Type::f32},
                                                             {"f2", Type::f16},
                                                             {"c16", Type::c128},
                                                             {"c8", Type::c64}};

constexpr std::pair<std::string_view, std::string_view> kOtherNumpyTypes[] = {
    {"O", "object"},      {"U", "str"},        {"S", "bytes"},       {"M", "datetime64"},
    {"m", "timedelta64"}, {"f", "longdouble"}, {"c", "clongdouble"}, {"V", "void"}};

// The header is a Python dictionary. Returns the value of `key`, which ends before the first of the
// characters in `ends`.
Result<std::string_view> field_of(std::string_view header, std::string_view key,
                                  std::string_view ends) {
  const size_t colon = header.find(':', header.find(key));
  const size_t end = header.find_first_of(ends, colon);
  if (end == std::string_view::npos) return invalid("its header has no '{}'", key);
  return trimmed(header.substr(colon + 1, end - colon - 1));
}

Result<Shape> shape_in(std::string_view header) {
  const Result<std::string_view> field = field_of(header, "shape", ")");
  TG_TRY(field);
  if (!field->starts_with('(')) return invalid("its shape is not a tuple");
  std::vector<std::string> words = split(field->substr(1), ',');
  if (!words.empty() && trimmed(words.back()).empty()) words.pop_back();
  Shape shape;
  for (const std::string& word : words) {
    const std::optional<int64_t> size = parse_integer(trimmed(word));
    if (!size) return invalid("its shape holds something other than a size");
    shape.push_back(*size);
  }
  return shape;
}

// `code` is a NumPy type without its byte order, such as "i4".
std::optional<IntegerType> integer_type_of(std::string_view code) {
  if (code.size() != 2 || code.find_first_of("iub") != 0 || code.find_first_of("1248") != 1)
    return std::nullopt;
  return IntegerType{code[1] - '0', code[0] == 'i'};
}

Result<Type> type_of(std::string_view code, Type raw) {
  for (const auto& [name, type] : kNumpyTypes) {
    if (code == name) return type;
  }
  if (code != "V2" && code != "V1" && code != "f1") {
    const auto* other = std::ranges::find(kOtherNumpyTypes, code.substr(0, 1),
                                          &std::pair<std::string_view, std::string_view>::first);
    return unsupported(
        "its type is {}; save it as float16, float32, float64, complex64, complex128 or integers",
        other != std::end(kOtherNumpyTypes) ? other->second : "not known");
  }
  if (raw != Type::none && size_of(raw) == code[1] - '0') return raw;
  return invalid("it holds raw {}-byte values; say what they are with --type {}", code[1],
                 code[1] == '2' ? "bf16" : "e4m3 or e5m2");
}

// Fills `to` from data in Fortran order, where the first axis varies fastest.
void copy_from_fortran_order(const char* from, const Shape& shape, int size, std::span<char> to) {
  for (int64_t source = 0; source < std::ssize(to) / size; ++source) {
    int64_t target = 0;
    int64_t rest = source;
    for (const int64_t length : shape) {
      target = target * length + rest % length;
      rest /= length;
    }
    std::memcpy(&to[target * size], from + source * size, size);
  }
}

}  // namespace

Result<int64_t> bytes_needed(const Shape& shape, int element_bytes) {
  if (shape.size() > Array::kMostAxes) return invalid("it has {} axes", shape.size());
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (size < 0) return invalid("its shape {} has a negative size", to_text(shape));
    if (size > Array::kMostElements / elements)
      return invalid("its shape {} is too large: the limit is 2^30 elements", to_text(shape));
    elements *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : elements * element_bytes;
}

Status require_shape(std::string_view name, const Array& array, Shape shape, Type type) {
  if (is_complex(type)) shape.push_back(2);
  if (array.shape == shape && array.type == part_type(type)) return {};
  return invalid("tensor {} is {} {}, and its call needs {} {}", name, info(array.type).name,
                 to_text(array.shape), info(part_type(type)).name, to_text(shape));
}

std::string to_text(const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += text("{}{}", sizes.empty() ? "" : ", ", size);
  return text("({})", sizes);
}

std::string to_text(const std::vector<std::string>& names) {
  std::string list;
  for (const std::string& name : names) {
    if (list.size() > 200) return list + ", ...";
    list += (list.empty() ? "" : ", ") + printable(name.substr(0, 100));
  }
  return list.empty() ? "none" : list;
}

Result<Array> array_of_integers(std::span<const char> bytes, IntegerType type, Shape shape,
                                Type raw) {
  const bool are_bits =
      raw != Type::none && !is_integer(raw) && size_of(raw) == type.bytes && type.bytes <= 2;
  if (are_bits || (type.bytes == 1 && type.is_signed))
    return Array{are_bits ? raw : Type::i8, std::move(shape), {bytes.begin(), bytes.end()}};
  const int64_t count = std::ssize(bytes) / type.bytes;
  const auto value_at = [&](int64_t i) {
    const int unused = 64 - 8 * type.bytes;
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * type.bytes], type.bytes);
    return type.is_signed ? static_cast<double>(static_cast<int64_t>(bits << unused) >> unused)
                          : static_cast<double>(bits);
  };
  Array array{Type::i32, std::move(shape)};
  for (int64_t i = 0; i < count; ++i) {
    const double value = value_at(i);
    if (std::abs(value) >= 0x1p53)
      return unsupported("it holds {:.3g}, and integers must be below 2^53", value);
    if (value < INT32_MIN || value > INT32_MAX) array.type = Type::f64;
  }
  array.bytes.resize(count * size_of(array.type));
  for (int64_t i = 0; i < count; ++i)
    store_number(array.type, array.bytes.data(), i, {value_at(i)});
  return array;
}

Result<Array> parse_npy(std::string_view bytes, Type raw) {
  if (!bytes.starts_with("\x93NUMPY")) return invalid("it is not a .npy file");
  if (bytes.size() < 12) return invalid("it is cut short, inside its header");
  const int version = static_cast<uint8_t>(bytes[6]);
  if (version < 1 || version > 3) return unsupported("it has .npy version {}", version);
  const size_t start = version == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  if (length > 1 << 16) return invalid("its header claims {} bytes, which is too large", length);
  if (length > bytes.size() - start) return invalid("it is cut short, inside its header");
  const std::string_view header = bytes.substr(start, length);
  const std::string_view data = bytes.substr(start + length);

  const Result<std::string_view> descr = field_of(header, "descr", ",}");
  TG_TRY(descr);
  if (descr->size() < 4 || descr->starts_with('['))
    return unsupported("it holds records, not numbers");
  const std::string_view code = descr->substr(2, descr->size() - 3);
  const std::optional<IntegerType> integer = integer_type_of(code);
  const Result<Type> type = integer ? Type::none : type_of(code, raw);
  TG_TRY(type);
  const int size = integer ? integer->bytes : size_of(*type);
  const Result<std::string_view> fortran = field_of(header, "fortran_order", ",}");
  TG_TRY(fortran);
  if (*fortran != "True" && *fortran != "False")
    return invalid("its fortran_order is neither True nor False");
  const Result<Shape> shape = shape_in(header);
  TG_TRY(shape);
  const Result<int64_t> needed = bytes_needed(*shape, size);
  TG_TRY(needed);
  if (const auto held = static_cast<int64_t>(data.size()); held != *needed) {
    return invalid("it is {}: its shape {} needs {} bytes, and it holds {}",
                   held < *needed ? "cut short" : "too long", to_text(*shape), *needed, held);
  }

  Array array{*type, *shape, {data.begin(), data.end()}};
  if (*fortran == "True") copy_from_fortran_order(data.data(), *shape, size, array.bytes);
  if (const bool big_endian = (*descr)[1] == '>'; big_endian) {
    const int part = size / parts_of(*type);
    for (auto at = array.bytes.begin(); at != array.bytes.end(); at += part)
      std::reverse(at, at + part);
  }
  if (integer) return array_of_integers(array.bytes, *integer, *shape, raw);
  return array;
}

}  // namespace tg::diagnose
