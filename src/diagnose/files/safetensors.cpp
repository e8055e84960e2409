#include "diagnose/files/safetensors.h"

#include <algorithm>
#include <cstring>

#include "diagnose/files/json_input.h"
#include "record/capture.h"

namespace tg::diagnose {
namespace {

// This is more than the header of a model with 100,000 tensors.
constexpr uint64_t kLargestHeader = 16 * kMiB;

int depth_of(std::string_view json) {
  int depth = 0;
  int deepest = 0;
  bool quoted = false;
  for (size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') quoted = !quoted;
    if (!quoted && (json[i] == '[' || json[i] == '{')) deepest = std::max(deepest, ++depth);
    if (!quoted && (json[i] == ']' || json[i] == '}')) --depth;
    if (json[i] == '\\') ++i;
  }
  return deepest;
}

std::optional<IntegerType> integer_type_of(std::string_view dtype) {
  if (dtype == "BOOL") return IntegerType{1, false};
  for (const int bytes : {1, 2, 4, 8}) {
    if (dtype == text("I{}", 8 * bytes) || dtype == text("U{}", 8 * bytes))
      return IntegerType{bytes, dtype[0] == 'I'};
  }
  return std::nullopt;
}

Result<Safetensors> parse_header(std::string_view header, std::string_view data) {
  Safetensors file;
  const JsonInput json = parse_json(header);
  for (const auto& [name, entry] : json.items()) {
    if (name == "__metadata__") {
      if (!entry.is_null()) entry.get_to(file.metadata);
      continue;
    }
    const int64_t begin = integer_in(entry.at("data_offsets").at(0));
    const int64_t end = integer_in(entry.at("data_offsets").at(1));
    if (begin < 0 || end < begin) return invalid("tensor {} has no valid place", printable(name));
    if (end > static_cast<int64_t>(data.size())) {
      return invalid("it is cut short: tensor {} ends at byte {} of {}", printable(name), end,
                     data.size());
    }
    Safetensors::Tensor& tensor = file.tensors[name];
    entry.at("dtype").get_to(tensor.dtype);
    for (const JsonInput& size : entry.at("shape")) tensor.shape.push_back(integer_in(size));
    tensor.data = data.substr(begin, end - begin);
  }
  return file;
}

}  // namespace

JsonInput parse_json(std::string_view source) {
  // The JSON library copies a value recursively, so deep nesting could overflow the stack.
  if (depth_of(source) > 8) throw std::invalid_argument("it nests too deeply");
  return JsonInput::parse(source);
}

int64_t integer_in(const JsonInput& json) {
  if (!json.is_number_integer() || std::abs(json.get<double>()) > 0x1p60)
    throw std::invalid_argument("a size or an offset is not a plausible integer");
  return json.get<int64_t>();
}

Status damaged(std::string_view part, const std::exception& error) {
  // Drop the JSON library's prefix, such as "[json.exception.parse_error.101] ".
  const std::string_view what = error.what();
  return invalid("its {} is damaged: {}", part,
                 printable(what.substr(what.starts_with('[') ? what.find(' ') + 1 : 0, 200)));
}

Result<Safetensors> Safetensors::parse(std::string_view bytes) {
  uint64_t length = 0;
  if (bytes.size() <= sizeof length) return invalid("it is cut short, or empty");
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  if (bytes[0] != '{') return invalid("it is not a safetensors file");
  if (length > kLargestHeader)
    return invalid("its header claims {} bytes, which is too large", length);
  if (length > bytes.size()) return invalid("it is cut short, inside its header");
  try {
    return parse_header(bytes.substr(0, length), bytes.substr(length));
  } catch (const std::exception& error) {
    return damaged("header", error);
  }
}

Result<Array> Safetensors::array(const std::string& name, Type raw) const {
  const auto found = tensors.find(name);
  if (found == tensors.end())
    return invalid("it has no tensor {}; it has {}", printable(name), to_text(names()));
  const auto& [dtype, shape, data] = found->second;
  const std::optional<IntegerType> integer = integer_type_of(dtype);
  const auto* known = std::find(kDtypes.begin() + 1, kDtypes.end(), dtype);
  if (known == kDtypes.end() && dtype != "C64" && !integer) {
    return unsupported("tensor {} has the type {}, which truegemm cannot read", printable(name),
                       printable(dtype.substr(0, 20)));
  }
  const Type type = dtype == "C64" ? Type::c64 : static_cast<Type>(known - kDtypes.begin());
  const Result<int64_t> needed = bytes_needed(shape, integer ? integer->bytes : size_of(type));
  if (!needed.ok()) return invalid("tensor {}: {}", printable(name), needed.status().message());
  if (*needed != static_cast<int64_t>(data.size())) {
    return invalid("tensor {} has {} bytes, and its shape {} needs {}", printable(name),
                   data.size(), to_text(shape), *needed);
  }
  if (integer) return array_of_integers(data, *integer, shape, raw);
  return Array{type, shape, {data.begin(), data.end()}};
}

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> all;
  all.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) all.push_back(name);
  return all;
}

}  // namespace tg::diagnose
