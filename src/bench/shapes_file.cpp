#include "bench/shapes_file.h"

#include <algorithm>

namespace tg::bench {
namespace {

// Stands for a column that cannot change the problem.
constexpr std::string_view kIgnored = "-";

struct Column {
  std::string_view field;
  std::string_view other_names;  // Without their underscores, and with a space on both sides.
};

constexpr Column kColumns[] = {
    {"group", " name label layer "},
    {"m"},
    {"n"},
    {"k"},
    {"trans_a", " transposea ta opa "},
    {"trans_b", " transposeb tb opb "},
    {"batch", " batchcount batchsize b "},
    {"type", " dtype datatype precision atype adtype indtype inputdtype "},
    {"epilogue"},
    {"bias", " biasvector hasbias "},
    {"activation", " activationtype "},
    {"lda"},
    {"ldb"},
    {"ldd"},
    {"b_type", " bdtype "},
    {"d_type", " outdtype outputdtype outtype "},
    {"compute", " computetype "},
    {"scale_a"},
    {"scale_b"},
    {"triangle"},
    {kIgnored, " index unnamed:0 count calls callcount us ms time timeus timems gflops tflops "},
    {kIgnored, " comment note notes remarks "},
};

std::string without_spacing(std::string_view heading) {
  std::string name = lower_case(heading);
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return name;
}

Result<std::string_view> field_for(std::string_view heading) {
  const std::string name = without_spacing(heading);
  std::string known;
  for (const auto& [field, other_names] : kColumns) {
    if (name == without_spacing(field) || other_names.find(text(" {} ", name)) != std::string::npos)
      return field;
    if (field != kIgnored) known += text("{}{}", known.empty() ? "" : ", ", field);
  }
  // Ignoring a misspelt column would time another problem than the one meant.
  return invalid("column '{}' is not one of {}", heading, known);
}

bool is_header(std::span<const std::string> cells) {
  return cells.size() > 1 && std::ranges::any_of(cells, [](const std::string& cell) {
           return cell == "m" || cell == "M";
         });
}

// A Markdown table has such a row under its header, and a block of code has one at its end.
bool is_rule(std::string_view line) {
  return line.find_first_not_of("|-:` ") == std::string_view::npos;
}

}  // namespace

ShapesReader::ShapesReader() : csv_(is_header) {}

Status ShapesReader::take_header(std::vector<std::string> cells) {
  header_ = std::move(cells);
  for (const std::string& heading : header_) {
    if (heading.empty()) {
      // pandas gives its index no name.
      fields_.emplace_back(fields_.empty() ? kIgnored : "");
      continue;
    }
    const Result<std::string_view> field = field_for(heading);
    TG_TRY(field);
    if (*field != kIgnored && std::ranges::count(fields_, *field) > 0)
      return invalid("column {} comes twice", *field);
    fields_.emplace_back(*field);
  }
  for (const char* needed : {"m", "n", "k"}) {
    if (std::ranges::count(fields_, needed) == 0) return invalid("there is no column {}", needed);
  }
  return {};
}

Result<Case> ShapesReader::case_in(const std::vector<std::string>& cells) const {
  Case parsed;
  for (size_t i = 0; i < std::max(fields_.size(), cells.size()); ++i) {
    const std::string field = i < fields_.size() ? fields_[i] : "";
    const std::string value = i < cells.size() ? cells[i] : "";
    const bool is_size = field == "m" || field == "n" || field == "k";
    if (field.empty() && !value.empty()) return invalid("'{}' is under no column name", value);
    if (is_size && i >= cells.size()) return unsupported("it is cut off before {}", field);
    if (field != kIgnored && (is_size || !value.empty())) TG_TRY(parsed.set(field, value));
  }
  if (const Status status = parsed.check(); !status.ok())
    return unsupported("{}", status.message());
  return parsed;
}

Result<std::optional<Case>> ShapesReader::read(const TextLine& line) {
  // Splitting every line of a long log in four ways would take most of the time to read it.
  if (!has_header() && line.text.find_first_of(",;\t|") == std::string_view::npos)
    return std::optional<Case>();
  std::optional<CsvRow> row = csv_.read(line);
  if (!row || !csv_.has_started() || row->cells == header_ || is_rule(line.text))
    return std::optional<Case>();
  if (!has_header()) {
    TG_TRY(take_header(std::move(row->cells)));
    return std::optional<Case>();
  }
  const auto named = std::find_if(fields_.rbegin(), fields_.rend(), [](const std::string& field) {
    return !field.empty() && field != kIgnored;
  });
  if (!line.is_ended && std::ssize(row->cells) < fields_.rend() - named)
    return unsupported("it seems cut off, since it has no {} and no line ending", *named);
  const Result<Case> parsed = case_in(row->cells);
  TG_TRY(parsed);
  // A spreadsheet's row of totals would be timed as one more, huge, problem.
  if (lower_case(parsed->group) == "total" && rows_ > 1 && parsed->m == sum_of_m_)
    return invalid("it is the total of the rows above, not a problem; remove it");
  ++rows_;
  sum_of_m_ += parsed->m;
  return *parsed;
}

Status ShapesReader::finish() {
  const std::optional<CsvRow> row = csv_.finish_row();
  return row ? invalid("line {}: it has a quote that is never closed", row->line) : Status();
}

}  // namespace tg::bench
