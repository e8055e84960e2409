#include "bench/tool_lines.h"

#include <algorithm>
#include <regex>

#include "bench/bench_flags.h"

namespace tg::bench {
namespace {

using Notes = std::vector<std::string>;
using Read = Result<std::optional<Case>>;
constexpr size_t kNone = std::string_view::npos;

bool contains(std::string_view whole, std::string_view part) { return whole.find(part) != kNone; }

bool is_digit(char c) { return c >= '0' && c <= '9'; }

Read read_as(const Result<Case>& made) {
  TG_TRY(made);
  return *made;
}

Read read_tunable_op(const TextLine& line, Notes& notes) {
  static const std::regex kOperation(
      R"(TunableOp_(Float8_[a-z0-9]+|[^_]+)(?:_(Float8_[a-z0-9]+|[^_]+)_(Float8_[a-z0-9]+|[^_]+))?)"
      R"(_[NTC][NTC]\b)",
      std::regex::icase);
  static const std::regex kParameters(
      R"(\b([ntc])([ntc])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?)"
      R"((?:_rw_([01]))?(?:_bias_(None|Half|BFloat16|Float|Double))?(\w*))",
      std::regex::icase);
  // std::regex recurses for each character, so a longer text could overflow the stack.
  const std::string start(line.text.substr(0, 1024));
  std::smatch op;
  std::smatch sizes;
  if (!std::regex_search(start, op, kOperation) || !std::regex_search(start, sizes, kParameters))
    return invalid("it is cut off, or has no sizes such as tn_64_64_64");
  const std::string rest = sizes[12];
  const bool is_scaled = op[2].matched;
  const bool is_whole = sizes[9].matched && (!is_scaled || sizes[11].matched);
  const bool is_last = sizes.suffix().length() == 0 && !line.is_ended;
  if ((!is_whole && (is_last || !rest.empty())) ||
      (contains(start, "BatchedTunableOp") && !sizes[6].matched))
    return invalid("it is cut off, or its sizes are not of the form tn_64_64_64_ld_64_64_64");
  if (!rest.empty()) notes.push_back(text("it is timed without '{}', which is not known", rest));
  const bool has_bias =
      contains(start, "BiasTunableOp") || (sizes[11].matched && sizes[11] != "None");
  const std::string scale = sizes[10] == "1" ? "2" : "";
  return read_as(Case::of({{"type", op[1]},
                           {"b_type", op[2]},
                           {"d_type", op[3]},
                           {"trans_a", sizes[1]},
                           {"trans_b", sizes[2]},
                           {"m", sizes[3]},
                           {"n", sizes[4]},
                           {"k", sizes[5]},
                           {"batch", sizes[6]},
                           {"lda", sizes[7]},
                           {"ldb", sizes[8]},
                           {"ldd", sizes[9]},
                           {"scale_a", scale},
                           {"scale_b", scale},
                           {"bias", has_bias ? "1" : ""}}));
}

Read read_sizes_without_operation(const TextLine& line, Notes& /*notes*/) {
  const std::string_view next = line.text.substr(4, 1);
  if (next.empty() || !is_digit(next[0])) return std::optional<Case>();
  return invalid("it names no operation such as GemmTunableOp_float_NN");
}

// Returns a command's words, up to a comment or one of the shell's operators. A command that was
// pasted into a spreadsheet or a program has quotes and commas too.
std::vector<std::string_view> words_of(std::string_view command) {
  constexpr std::string_view kBlanks = " \t=\"',`";
  command = command.substr(0, std::min(command.find_first_of("|;&<>"), command.find(" #")));
  std::vector<std::string_view> words;
  for (size_t start = 0; (start = command.find_first_not_of(kBlanks, start)) != kNone;) {
    std::string_view word = command.substr(start, command.find_first_of(kBlanks, start) - start);
    start += word.size();
    // "-m64" is two words.
    if (word.size() > 2 && word[0] == '-' && word[1] != '-' && !is_digit(word[1]) &&
        word[1] != '.' && is_digit(word[2])) {
      words.push_back(word.substr(0, 2));
      word.remove_prefix(2);
    }
    words.push_back(word);
  }
  return words;
}

bool is_flag(std::string_view word) {
  return word.starts_with('-') && word != "-inf" && word != "-nan" &&
         word.find_first_of("0123456789.") != 1;
}

void add_flag(Flags& flags, std::string_view spelling, std::string_view value, Notes& notes) {
  const BenchFlag* flag = bench_flag(spelling);
  if (flag == nullptr) {
    notes.push_back(text("it is timed without {}, which is not known", spelling));
  } else if (const auto [at, is_new] = flags.emplace(flag->names, value); at->second != value) {
    notes.push_back(text("it has {} twice, and the first is used", spelling));
  }
}

// A command that lacks flags is still legal, so only its form can show that it was cut off.
bool seems_cut_off(const Flags& flags, bool is_logged, bool is_ended) {
  if (has_flag(flags, "--precision") || has_flag(flags, "--d_type") || has_flag(flags, "--type"))
    return false;
  const bool has_sizes = has_flag(flags, "-m") && has_flag(flags, "-n") && has_flag(flags, "-k");
  if (is_logged && (!has_sizes || has_flag(flags, "--ldc")))
    return !has_flag(flags, "--compute_type");
  return !is_ended && !has_flag(flags, "--a_type") && (is_logged || !has_sizes);
}

template <Defaults kDefaults>
Read read_command(const TextLine& line, Notes& notes) {
  std::vector<std::string_view> words = words_of(line.text);
  words.erase(words.begin(), words.begin() + (words[0] == "truegemm" ? 2 : 1));
  if (words.empty() || !is_flag(words[0]) || words[0].find_first_not_of('-') == kNone)
    return std::optional<Case>();
  Flags flags;
  bool on_host = false;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--help" || word == "-h" || word == "--version") return std::optional<Case>();
    if (word == "\\") return invalid("it is cut off after a backslash");
    if (!is_flag(word)) {
      // In "2> log", the number is the shell's.
      if (word != "1" && word != "2") notes.push_back(text("'{}' belongs to no flag", word));
      continue;
    }
    const bool has_value = i + 1 < words.size() && !is_flag(words[i + 1]);
    const BenchFlag* flag = bench_flag(word);
    if (!has_value && flag != nullptr && flag->value == FlagValue::required &&
        (!flag->field.empty() || i + 1 == words.size()))
      return invalid("it is cut off, since {} has no value", word);
    on_host |= word == "--cpu";
    if (word != "--cpu") add_flag(flags, word, has_value ? words[++i] : "1", notes);
  }
  if (seems_cut_off(flags, words[0] == "--api_method", line.is_ended))
    return invalid("it seems cut off before its types; if it is whole, add --precision");
  Result<Case> made = case_from_flags(std::move(flags), kDefaults, notes);
  TG_TRY(made);
  made->on_host = on_host;
  // A run's line ends with a comment such as "# dgemm in /usr/lib/libblas.so.3".
  const std::string_view comment =
      line.text.substr(std::min(line.text.find(" # "), line.text.size()));
  if (const size_t in = comment.find(' ', 3);
      in != kNone && comment.substr(in).starts_with(" in ")) {
    made->routine = comment.substr(3, in - 3);
    made->library = comment.substr(in + 4);
  }
  return *made;
}

// Reads a line of hipBLASLt's profile, which is a YAML map of the flags of hipblaslt-bench.
Read read_profile_line(const TextLine& line, Notes& notes) {
  constexpr std::string_view kResults[] = {"call_count", "solution_Name", "kernel_name"};
  const std::string_view map = line.text.substr(0, line.text.find('}'));
  if (!contains(map, "matmul")) return std::optional<Case>();
  if (map.size() == line.text.size()) return invalid("it is cut off before its closing brace");
  std::string unquoted(map);
  std::erase_if(unquoted, [](char c) { return c == '"' || c == '\''; });
  Flags flags;
  for (const std::string& entry : split(unquoted, ',')) {
    const size_t colon = entry.find(':');
    const std::string_view key = trimmed(std::string_view(entry).substr(0, colon));
    if (colon == kNone || std::ranges::count(kResults, key) > 0) continue;
    add_flag(flags, key.size() == 1 ? "-" + lower_case(key) : text("--{}", key),
             trimmed(std::string_view(entry).substr(colon + 1)), notes);
  }
  return read_as(case_from_flags(std::move(flags), Defaults::hipblaslt, notes));
}

// Reads a line of cuBLASLt's or hipBLASLt's trace. A field that is at its default may be left out.
Read read_trace_line(const TextLine& line, Notes& /*notes*/) {
  const std::string whole = lower_case(line.text);
  // The log of API calls has the same functions, with addresses in place of the descriptions.
  if (!contains(whole, "adesc=[")) return std::optional<Case>();
  bool is_whole = true;
  const auto description = [&](std::string_view name) {
    const size_t start = whole.find(text("{}desc=[", name));
    const size_t end = whole.find(']', start);
    is_whole &= end != kNone;
    return end == kNone
               ? ""
               : " " + whole.substr(start + name.size() + 6, end - start - name.size() - 6);
  };
  const auto field = [](const std::string& of, std::string_view name) -> std::string {
    const size_t key = of.find(text(" {}=", name));
    if (key == kNone) return "";
    const size_t start = key + name.size() + 2;
    return of.substr(start, of.find(' ', start) - start);
  };
  const std::string a = description("a");
  const std::string b = description("b");
  const std::string d = description("d");
  const std::string compute = description("compute");
  if (!is_whole) return invalid("it is cut off");
  if (contains(field(a, "order") + field(b, "order") + field(d, "order"), "row"))
    return unsupported("row-major layouts are not supported");
  const std::string epilogue = field(compute, "epilogue");
  for (const char* other : {"grad", "drelu", "dgelu", "swish", "clamp", "sigmoid"}) {
    if (contains(epilogue, other)) return unsupported("truegemm cannot run {}", epilogue);
  }
  const auto operation = [&](std::string_view name) {
    return text("op_n{}", field(compute, name)).back();
  };
  const std::string arithmetic = field(compute, "computetype");
  const bool is_tf32 = contains(arithmetic, "tf32") || contains(arithmetic, "xf");
  const char* activation = contains(epilogue, "relu") ? "relu" : "";
  return read_as(Case::of({{"type", field(a, "type")},
                           {"b_type", field(b, "type")},
                           {"d_type", field(d, "type")},
                           {"trans_a", {operation("transa")}},
                           {"trans_b", {operation("transb")}},
                           {"m", field(d, "rows")},
                           {"n", field(d, "cols")},
                           {"k", field(a, operation("transa") == 'n' ? "cols" : "rows")},
                           {"batch", field(d, "batchcount") + field(d, "batch_count")},
                           {"lda", field(a, "ld")},
                           {"ldb", field(b, "ld")},
                           {"ldd", field(d, "ld")},
                           {"bias", contains(epilogue, "bias") ? "1" : ""},
                           {"activation", contains(epilogue, "gelu") ? "gelu" : activation},
                           {"compute", is_tf32 ? "tf32" : ""}}));
}

constexpr ToolFormat kFormats[] = {
    {"TunableOp_", read_tunable_op},
    {"hipblaslt-bench", read_command<Defaults::hipblaslt>, ToolRole::command},
    {"truegemm bench --", read_command<Defaults::hipblaslt>, ToolRole::command},
    {"rocblas-bench", read_command<Defaults::rocblas>, ToolRole::command},
    {"Matmul] A=", read_trace_line},
    {"matmul] A=", read_trace_line},
    {"function: ", read_profile_line, ToolRole::summary},
    {"_ld_", read_sizes_without_operation},
};

}  // namespace

const ToolFormat* find_tool_format(std::string_view& line) {
  // TunableOp's row is all of its line, whose cells a spreadsheet may have put in any order.
  if (contains(line, kFormats[0].marker)) return &kFormats[0];
  const ToolFormat* first = nullptr;
  size_t start = kNone;
  for (const ToolFormat& format : kFormats) {
    const size_t at = line.find(format.marker);
    if (at < start) std::tie(first, start) = std::pair(&format, at);
  }
  if (first != nullptr) line.remove_prefix(start);
  return first;
}

}  // namespace tg::bench
