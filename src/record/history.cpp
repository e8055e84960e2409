#include "record/history.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/csv.h"
#include "core/text.h"

namespace tg {
namespace {

// A GPU's verdict comes late, when the program may be thousands of calls ahead.
constexpr uint64_t kSlotsForLateVerdicts = 4096;
constexpr uint64_t kMostSlots = 1 << 17;
constexpr size_t kMostWindowEntries = 32;

template <typename T, size_t kWords>
T get(const std::array<std::atomic<uint64_t>, kWords>& from) {
  std::array<uint64_t, kWords> words{};
  for (size_t i = 0; i < kWords; ++i) words[i] = from[i].load(std::memory_order_acquire);
  return std::bit_cast<T>(words);
}

uint32_t packed(double magnitude) { return std::bit_cast<uint64_t>(magnitude) >> 32; }
double unpacked(uint32_t half) { return std::bit_cast<double>(uint64_t{half} << 32); }

}  // namespace

History::History(uint64_t longest_window)
    : slots_(std::bit_ceil(
          std::clamp(longest_window, kWrittenOut, kMostSlots - kSlotsForLateVerdicts) +
          kSlotsForLateVerdicts)) {}

void History::close(uint64_t number, const Verdict& verdict) {
  if (!info(verdict.coverage).checked) return;
  if (!verdict.fault) return close_clean(number, verdict.largest);
  put_end(number, verdict.largest, Outcome::faulty, verdict.fault->kind);
}

void History::close_clean(uint64_t number, const Magnitudes& largest) {
  if (number > last_clean_.load(std::memory_order_relaxed))
    last_clean_.store(number, std::memory_order_relaxed);
  put_end(number, largest, Outcome::clean, {});
}

void History::put_end(uint64_t number, const Magnitudes& largest, Outcome outcome, Kind kind) {
  Slot& own = slot(number);
  if (own.number.load(std::memory_order_acquire) != number) return;
  const auto [a, b, d] = largest;
  put(own.end, End{packed(a), packed(b), packed(d), outcome, kind, {}});
}

bool History::read(uint64_t number, Start& start, End& end) const {
  const Slot& own = slot(number);
  if (number == 0 || own.number.load(std::memory_order_acquire) != number) return false;
  start = get<Start>(own.start);
  end = get<End>(own.end);
  return own.number.load(std::memory_order_acquire) == number;
}

uint64_t History::last_clean_before(uint64_t number) const {
  if (const uint64_t last = last_clean_; last < number) return last;
  Start start{};
  End end{};
  while (read(--number, start, end)) {
    if (end.outcome == Outcome::clean) return number;
  }
  return 0;
}

uint64_t History::last_selected_before(uint64_t number) const {
  Start start{};
  End end{};
  while (read(--number, start, end) && end.outcome == Outcome::left_out) continue;
  return number;
}

std::vector<WindowEntry> History::window(uint64_t after, uint64_t last) const {
  std::map<std::pair<std::string, std::string>, uint64_t> counts;
  Start call{};
  End end{};
  for (uint64_t number = last; number > after && read(number, call, end); --number) {
    const ShapeKey& p = call.key;
    const std::string problem = p.type == Type::none
                                    ? text("{}, not understood", call.routine)
                                    : text("{} {} {} {}", call.routine, p.shape().text(),
                                           p.options_text(), info(p.type).name);
    ++counts[{problem, kernel_text(call.kernel, call.algorithm)}];
  }
  std::vector<WindowEntry> entries;
  entries.reserve(counts.size());
  for (const auto& [key, calls] : counts) entries.push_back({key.first, key.second, calls});
  std::stable_sort(entries.begin(), entries.end(),
                   [](const WindowEntry& x, const WindowEntry& y) { return x.calls > y.calls; });
  entries.resize(std::min(entries.size(), kMostWindowEntries));
  return entries;
}

bool History::ran_clean(std::set<uint64_t> problems, uint64_t after, uint64_t before) const {
  Start call{};
  End end{};
  for (uint64_t number = before - 1; number > after && read(number, call, end); --number) {
    if (end.outcome == Outcome::clean) problems.erase(call.key.hash());
  }
  return problems.empty();
}

std::vector<CallMagnitude> History::magnitudes_before(uint64_t number) const {
  std::vector<CallMagnitude> calls;
  Start start{};
  End end{};
  for (uint64_t call = number - std::min(number, kWrittenOut) + 1; call < number; ++call) {
    if (read(call, start, end) && end.outcome == Outcome::clean)
      add_call(calls, call, {unpacked(end.a), unpacked(end.b), unpacked(end.d)});
  }
  return calls;
}

std::string History::csv(uint64_t last) const {
  std::string lines =
      "format,call,routine,m,n,k,batch,transposes,type,outcome,largest_a,largest_b,largest_d\n";
  Start call{};
  End end{};
  for (uint64_t number = last - std::min(last, kWrittenOut) + 1; number <= last; ++number) {
    if (!read(number, call, end)) continue;
    const bool checked = end.outcome > Outcome::unchecked;
    const ShapeKey& p = call.key;
    const auto input = [](uint32_t half) {
      return half != 0 ? text("{:.4g}", unpacked(half)) : "";
    };
    std::string_view outcome = checked ? "clean" : "unchecked";
    if (end.outcome == Outcome::faulty) outcome = name(end.kind);
    lines += text("1,{},{},{},{},{},{},{},{},{},{},{},{}\n", number, call.routine, p.sizes[0],
                  p.sizes[1], p.sizes[2], p.batch, p.options_text(), info(p.type).name, outcome,
                  input(end.a), input(end.b), checked ? text("{:.4g}", unpacked(end.d)) : "");
  }
  return lines;
}

std::vector<CallMagnitude> magnitudes_in_history(std::string_view csv) {
  enum Column : uint8_t { kFormat, kCall, kOutcome = 9, kA, kB, kD, kColumns };
  const auto number_in = [](const std::string& cell) {
    double number = 0;
    std::from_chars(cell.data(), cell.data() + cell.size(), number);
    return number;
  };
  std::vector<CallMagnitude> calls;
  for (const std::string& line : split(csv, '\n')) {
    const std::vector<std::string> cells = csv_cells(line);
    if (cells.size() < kColumns || cells[kFormat] != "1" || cells[kOutcome] != "clean") continue;
    if (const std::optional<int64_t> call = parse_integer(cells[kCall]); call && *call > 0)
      add_call(calls, *call, {number_in(cells[kA]), number_in(cells[kB]), number_in(cells[kD])});
  }
  return calls;
}

}  // namespace tg
