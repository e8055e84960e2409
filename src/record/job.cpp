#include "record/job.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

namespace tg {
namespace {

constexpr size_t kMostMissingListed = 4096;
constexpr size_t kMostPlacesListed = 5;

bool one_rank(const Report& report) {
  return std::ranges::all_of(report.processes, [&](const ProcessId& process) {
    return process.rank == report.processes[0].rank;
  });
}

// Returns whether `x` was certainly recorded before `y` could have happened, allowing for the skew
// between their clocks. A GPU call may be enqueued long before it runs, so its time is that of its
// recording, which its stream waits for.
bool surely_before(const ReportedFinding& x, const ReportedFinding& y) {
  const int64_t seen = x.finding.seen_ns;
  const int64_t other = y.finding.device.empty() ? y.finding.time_ns : y.finding.seen_ns;
  const int64_t skew = x.process.clock_lead_ns - y.process.clock_lead_ns;
  if (x.process.host == y.process.host && std::abs(skew) < kClockUncertaintyNs) return seen < other;
  return seen - skew + kClockUncertaintyNs < other;
}

bool alike(const ReportedFinding& x, const ReportedFinding& y) {
  const auto signature = [](const ReportedFinding& found) {
    const Finding& f = found.finding;
    return std::tuple(f.shape.sizes, f.fault.origin, f.fault.elements, f.fault.at.row,
                      f.fault.at.col, f.line, found.bad_calls);
  };
  return signature(x) == signature(y);
}

}  // namespace

bool made_the_value(const Finding& finding) {
  if (finding.of_operator) return finding.of_operator->phase != "collective";
  return finding.fault.origin == Origin::overflow || finding.fault.kind == Kind::wrong_result;
}

std::string ranks_text(const std::vector<int>& ranks) {
  constexpr int kMostRanges = 8;
  std::string words = ranks.size() > 1 ? "ranks " : "rank ";
  int ranges = 0;
  for (size_t i = 0, last = 0; i < ranks.size(); i = last + 1) {
    if (++ranges > kMostRanges) return words + text(" and {} more", ranks.size() - i);
    for (last = i; last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last];) ++last;
    words += text("{}{}{}", i > 0 ? ", " : "", ranks[i], last > i ? text("-{}", ranks[last]) : "");
  }
  return words;
}

std::optional<NanSource> nan_source(const Report& report) {
  std::set<int> ranks;
  // The first NaN or Inf of each rank.
  std::vector<const ReportedFinding*> firsts;
  for (const ReportedFinding& found : report.findings) {
    if (!std::isfinite(found.finding.fault.got) && ranks.insert(found.process.rank).second)
      firsts.push_back(&found);
  }
  if (firsts.empty() || one_rank(report)) return std::nullopt;
  if (firsts.size() == 1) return NanSource{firsts[0], true, "no other rank has one"};
  const auto made_it = [](const ReportedFinding* found) { return made_the_value(found->finding); };
  if (std::ranges::any_of(firsts, made_it)) std::erase_if(firsts, std::not_fn(made_it));
  if (firsts.size() == 1)
    return NanSource{firsts[0], true,
                     "its call made the value, and the other ranks' were handed it"};

  const ReportedFinding* first = *std::ranges::find_if(firsts, [&](const ReportedFinding* own) {
    return std::ranges::none_of(
               firsts,
               [&](const auto* other) { return other != own && surely_before(*other, *own); }) ||
           own == firsts.back();
  });
  if (std::ranges::all_of(firsts, [&](const auto* other) { return alike(*first, *other); })) {
    return NanSource{first, false,
                     text("{} ranks first met it in the same way, so it was made between two calls",
                          firsts.size())};
  }
  for (const ReportedFinding* other : firsts) {
    if (other != first && !surely_before(*first, *other))
      return NanSource{first, false,
                       text("rank {} met it at about the same time", other->process.rank)};
  }
  return NanSource{first, true, "it was there before any other rank met it"};
}

std::optional<BlamedHardware> hardware_to_blame(const Report& report) {
  std::set<std::string> hosts;
  std::set<std::string> devices;
  std::set<int> ranks;
  for (const ReportedFinding& found : report.findings) {
    if (found.finding.fault.kind != Kind::wrong_result) continue;
    hosts.insert(found.process.host);
    devices.insert(found.finding.device);
    ranks.insert(found.process.rank);
  }
  if (hosts.size() != 1) return std::nullopt;
  const std::string& host = *hosts.begin();
  const bool one_gpu = devices.size() == 1 && !devices.begin()->empty();
  const bool others = std::ranges::any_of(report.processes, [&](const ProcessId& process) {
    return one_gpu ? !ranks.contains(process.rank) : process.host != host;
  });
  return others ? std::optional(BlamedHardware{host, one_gpu ? *devices.begin() : ""})
                : std::nullopt;
}

std::vector<int> missing_ranks(const Report& report) {
  std::set<int> present;
  // An elastic job may have shrunk, so the process that started last gives its size.
  std::pair<int64_t, int> last = {INT64_MIN, 0};
  for (const ProcessId& process : report.processes) {
    present.insert(process.rank);
    const int64_t started =
        process.started_ns == 0 ? 0 : process.started_ns - process.trusted_lead_ns();
    if (process.ranks > 0) last = std::max(last, {started, process.ranks});
  }
  const int expected = last.second;
  std::vector<int> missing;
  for (int rank = 0; rank < expected && missing.size() < kMostMissingListed; ++rank) {
    if (!present.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

std::string job_text(const Report& report) {
  std::string lines;
  if (const std::optional<NanSource> source = nan_source(report)) {
    const ProcessId& process = source->first->process;
    const std::string where = text("rank {} ({}), at its call {}", process.rank, process.host,
                                   source->first->finding.call);
    lines += source->certain
                 ? text("\nthe NaN or Inf began on {}: {}", where, source->why)
                 : text("\nwhere the NaN or Inf began cannot be decided: {}; the earliest is {}",
                        source->why, where);
  }
  if (const std::optional<BlamedHardware> blamed = hardware_to_blame(report)) {
    lines += text("\nonly {}host {} gave wrong results, so suspect its hardware or its libraries",
                  blamed->device.empty() ? "" : text("GPU {} of ", blamed->device), blamed->host);
  }
  if (const std::vector<int> missing = missing_ranks(report); !missing.empty()) {
    lines +=
        text("\nnothing from {}: not started, no call made, or this folder is not shared with {}",
             ranks_text(missing), missing.size() > 1 ? "them" : "it");
  }
  return lines;
}

std::string layers_text(const Report& report) {
  std::vector<std::string> places;
  std::map<std::string, std::set<int>> ranks_at;
  for (const LayerNan& nan : report.layer_nans) {
    const auto [entry, is_new] = ranks_at.try_emplace(layer_nan_text(nan));
    if (is_new) places.push_back(entry->first);
    entry->second.insert(nan.process.rank);
  }
  const bool alone = one_rank(report);
  std::string lines;
  for (size_t i = 0; i < std::min(places.size(), kMostPlacesListed); ++i) {
    const std::set<int>& ranks = ranks_at[places[i]];
    lines += alone ? "\n" : text("\non {}, ", ranks_text({ranks.begin(), ranks.end()}));
    lines += places[i];
  }
  if (places.size() > kMostPlacesListed)
    lines += text("\nand later in {}", counted(places.size() - kMostPlacesListed, "other place"));
  return lines;
}

}  // namespace tg
