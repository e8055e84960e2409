#include "bench/case.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "core/csv.h"

namespace tg::bench {
namespace {

struct Epilogue {
  std::string_view name;
  bool bias;
  Activation activation;
};

constexpr Epilogue kEpilogues[] = {
    {"none", false, Activation::none},     {"bias", true, Activation::none},
    {"relu", false, Activation::relu},     {"gelu", false, Activation::gelu},
    {"bias_relu", true, Activation::relu}, {"bias_gelu", true, Activation::gelu},
};

Status set_size(int64_t& size, std::string_view field, std::string_view value) {
  // A spreadsheet may write 4096 as 4096.0. "4.000" could be four thousand, so it is refused.
  const bool whole = value.ends_with(".0") || value.ends_with(".00");
  const std::optional<int64_t> number =
      parse_integer(whole ? value.substr(0, value.rfind('.')) : value);
  if (!number || *number < 1 || *number > INT32_MAX) {
    return invalid("{} is '{}', not a whole number from 1 to {} in plain digits", field, value,
                   INT32_MAX);
  }
  size = *number;
  return {};
}

Status set_transpose(bool& transposed, std::string_view field, const std::string& word) {
  if (word != "n" && word != "t") return invalid("{} is '{}', not N or T", field, word);
  transposed = word == "t";
  return {};
}

std::string column_name(std::string_view heading) {
  std::string name = lower_case(heading);
  std::replace(name.begin(), name.end(), ' ', '_');
  return name;
}

bool is_header(const CsvRow& row) {
  return std::any_of(row.cells.begin(), row.cells.end(),
                     [](const std::string& cell) { return column_name(cell) == "m"; });
}

Status check_header(const std::vector<std::string>& names) {
  for (const char* needed : {"m", "n", "k"}) {
    if (std::find(names.begin(), names.end(), needed) == names.end())
      return invalid("there is no column {}", needed);
  }
  for (const std::string& name : names) {
    if (!name.empty() && std::count(names.begin(), names.end(), name) > 1)
      return invalid("column {} comes twice", name);
    // Ignoring a misspelt column would time another problem than the one meant.
    Status known = Case().set(name, "");
    if (!name.empty() && known.code() == Code::unsupported) return known;
  }
  return {};
}

Result<Case> parse_row(const std::vector<std::string>& names,
                       const std::vector<std::string>& cells) {
  Case parsed;
  for (size_t i = 0; i < std::max(names.size(), cells.size()); ++i) {
    const std::string name = i < names.size() ? names[i] : "";
    const std::string value = i < cells.size() ? cells[i] : "";
    if (name.empty() && !value.empty()) return invalid("'{}' is under no column name", value);
    if (!value.empty() || name == "m" || name == "n" || name == "k")
      TG_TRY(parsed.set(name, value));
  }
  TG_TRY(parsed.check());
  return parsed;
}

}  // namespace

Status Case::set(std::string_view field, std::string_view value) {
  const std::string word = lower_case(value);
  for (const auto& [name, size] : {std::pair{"m", &m},
                                   {"n", &n},
                                   {"k", &k},
                                   {"batch", &batch},
                                   {"lda", &lda},
                                   {"ldb", &ldb},
                                   {"ldd", &ldd}}) {
    if (field == name) return set_size(*size, field, value);
  }
  if (field == "trans_a") return set_transpose(trans_a, field, word);
  if (field == "trans_b") return set_transpose(trans_b, field, word);
  if (field == "group") {
    group = value;
  } else if (field == "type") {
    const std::span types = std::span(kTypes).subspan(1);
    const auto found = std::find_if(types.begin(), types.end(),
                                    [&](const TypeInfo& row) { return row.name == word; });
    if (found == types.end()) return invalid("type is '{}', not one of {}", value, names_in(types));
    type = static_cast<Type>(1 + (found - types.begin()));
  } else if (field == "epilogue") {
    const auto* found = std::find_if(std::begin(kEpilogues), std::end(kEpilogues),
                                     [&](const Epilogue& row) { return row.name == word; });
    if (found == std::end(kEpilogues))
      return invalid("epilogue is '{}', not one of {}", value, names_in(kEpilogues));
    bias = found->bias;
    activation = found->activation;
  } else {
    return unsupported(
        "column '{}' is not one of group, m, n, k, trans_a, trans_b, batch, type, epilogue, lda, "
        "ldb, ldd",
        field);
  }
  return {};
}

Status Case::check() const {
  for (const auto& [name, ld, least] :
       {std::tuple{"lda", lda, trans_a ? k : m}, {"ldb", ldb, trans_b ? n : k}, {"ldd", ldd, m}}) {
    if (ld != 0 && ld < least) return invalid("{} is {}, and must be at least {}", name, ld, least);
  }
  return {};
}

Problem Case::problem(Memory memory) const {
  const auto stored = [](Type held, int64_t ld, int64_t rows, int64_t cols, bool row_major) {
    ld = std::max(ld, row_major ? cols : rows);
    return matrix(held, ld, row_major, ld * (row_major ? rows : cols));
  };
  const Type output = is_fp8(type) ? Type::bf16 : type;
  Problem p{.m = m,
            .n = n,
            .k = k,
            .batch = batch,
            .memory = memory,
            .a = stored(type, lda, m, k, trans_a),
            .b = stored(type, ldb, k, n, trans_b),
            .c = stored(output, ldd, m, n, false),
            .d = stored(output, ldd, m, n, false),
            .activation = activation,
            .compute = type == Type::f64 ? Compute::f64 : Compute::f32,
            // As by default in cuBLAS, so that the peer has all its kernels.
            .narrow_reduction = memory == Memory::device && size_of(output) == 2,
            .scalar_type = type == Type::f64 ? Type::f64 : Type::f32};
  for (Operand* operand : {&p.a, &p.b, &p.c, &p.d}) operand->alignment = 256;
  if (tf32) p.compute = Compute::tf32;
  if (bias) p.bias = per_row(output);
  if (is_fp8(type)) p.scale_a = p.scale_b = per_tensor(Type::f32);
  return p;
}

std::string Case::label() const {
  std::string label = text("{} {}{} {}", shape_text(m, n, k, batch), trans_a ? 'T' : 'N',
                           trans_b ? 'T' : 'N', info(type).name);
  for (const Epilogue& epilogue : std::span(kEpilogues).subspan(1)) {
    if (epilogue.bias == bias && epilogue.activation == activation)
      label += text(" {}", epilogue.name);
  }
  return label;
}

Result<std::vector<Case>> parse_shapes(std::string_view contents, const std::string& file_name) {
  const std::vector<CsvRow> rows = parse_csv(contents);
  const auto header = std::find_if(rows.begin(), rows.end(), is_header);
  if (header == rows.end())
    return invalid("{} has no header line with columns m, n and k", file_name);
  const auto at = [&](const CsvRow& row, const Status& status) {
    return invalid("{}, line {}: {}", file_name, row.line, status.message());
  };
  std::vector<std::string> names;
  for (const std::string& heading : header->cells) names.push_back(column_name(heading));
  if (const Status status = check_header(names); !status.ok()) return at(*header, status);

  std::vector<Case> cases;
  for (auto row = header + 1; row != rows.end(); ++row) {
    if (row->cells == header->cells) continue;
    const Result<Case> parsed = parse_row(names, row->cells);
    if (!parsed.ok()) return at(*row, parsed.status());
    cases.push_back(*parsed);
  }
  if (cases.empty()) return invalid("{} has no problem under its header", file_name);
  return cases;
}

}  // namespace tg::bench
