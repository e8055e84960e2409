#include "record/recorder.h"

#include <unistd.h>

#include <algorithm>

#include "platform/file.h"
#include "platform/launcher.h"
#include "platform/library.h"
#include "platform/log.h"
#include "platform/process.h"
#include "record/bench_line.h"
#include "record/finding_text.h"
#include "record/json.h"
#include "record/run_folder.h"

namespace tg {
namespace {

constexpr int kMostListed = 200;
constexpr int kMostListedSimilar = 10;
constexpr int kMostPrinted = 3;
constexpr int kMostHistories = 3;
constexpr int64_t kMostHistoriesInRun = 48;
constexpr MessageQuota kIncidentMessages{"incident", 10};
constexpr MessageQuota kFileMessages{"file", 3};
constexpr size_t kMostHeldBack = 10;
// An episode's capture and history are nearly always deleted again. So once this many episodes have
// recovered, further ones get those files at a limited rate.
constexpr uint64_t kEpisodesWithFiles = 8;
constexpr int64_t kNsBetweenEpisodeFiles = 1'000'000'000;

std::vector<std::string> own_command() {
  const Result<std::string> line = read_file("/proc/self/cmdline", kMiB);
  if (!line.ok() || line->empty()) return {};
  return split(std::string_view(*line).substr(0, line->size() - 1), '\0');
}

// Findings with the same key count as similar.
std::string similarity_key(const Finding& finding) {
  return text("{} {} {} {} {} {}", name(finding.fault.kind), name(finding.fault.origin),
              finding.routine, finding.shape.text() + finding.names.argument, finding.operator_name,
              stack_key(finding));
}

size_t index_of(Kind kind) { return static_cast<size_t>(kind); }

}  // namespace

Recorder::Recorder(const Settings& settings)
    : process_{launcher_placement().rank, getpid(), host_name(), launcher_placement().ranks},
      most_captures_(settings.capture_mb > 0 ? settings.captures : 0),
      most_captures_in_run_(settings.run_captures),
      variables_(variables_to_capture(environ)),
      history_(settings.scan_every) {
  if (settings.out.empty()) return;
  if (const Status status = open_files(settings); !status.ok())
    say(text("{}; findings go to stderr only", status.message()));
}

Status Recorder::open_files(const Settings& settings) {
  const auto folder = make_run_folder(settings.out, settings.run_id, own_command());
  TG_TRY(folder);
  claims_ = Claims(*folder);
  count_messages_in(*folder);
  // The same pid can recur after exec, in a long run, and on another host.
  for (int attempt = 1;; ++attempt) {
    const std::string stem = *folder / text("rank{}-pid{}{}", process_.rank, process_.pid,
                                            attempt == 1 ? "" : text("-{}", attempt));
    const Result<bool> created = create_file(stem + kCountsSuffix, "");
    TG_TRY(created);
    if (!*created) continue;
    process_.started_ns = wall_clock_ns();
    process_.clock_lead_ns = clock_lead_ns(stem + kCountsSuffix);
    TG_TRY(counts_.keep_in(stem + kCountsSuffix));
    TG_TRY(replace_file(stem + kLogSuffix, json_line(process_)));
    counts_.set(Counter::with_ops, settings.ops ? 1 : 0);
    note_blind_spots();
    stem_ = stem;
    return {};
  }
}

// Ray and Lightning give a process its rank only once it is running, which may be after a call.
ProcessId Recorder::note_placement() {
  ProcessId process = process_;
  const Placement now = launcher_placement();
  if (now.ranks == 0 || (now.rank == process.rank && now.ranks == process.ranks)) return process;
  counts_.set(Counter::late_rank, process.rank = now.rank);
  counts_.set(Counter::late_ranks, process.ranks = now.ranks);
  return process;
}

void Recorder::note_gpu(const std::string& address) {
  const uint64_t own = packed_gpu_address(address);
  const uint64_t known = counts_.get(Counter::only_gpu);
  counts_.set(Counter::only_gpu, known == 0 || known == own ? own : kSeveralGpus);
  note_blind_spots();
}

void Recorder::warn(const Status& status) {
  if (status.ok() || std::exchange(failed_, true)) return;
  say_within(kFileMessages,
             text("{}; there will be no more captures, and findings may go to stderr only",
                  status.message()));
}

void Recorder::note_problem(const Gemm& gemm, const char* routine, std::string_view library) {
  constexpr int kAttempts = 8;
  const Problem& p = gemm.problem;
  if (stem_.empty() || p.flops() == 0 || !p.strided() || (library.empty() && !p.ordinary())) return;
  // The lowest bit is set because 0 marks an empty slot.
  const uint64_t hash = (ShapeKey::of(p).hash() + static_cast<uint64_t>(p.activation) * 4 +
                         (p.bias.present() ? 2 : 0) + static_cast<uint64_t>(p.d.fill) * 16 +
                         (library.empty() ? 0 : 64 * reinterpret_cast<uintptr_t>(library.data()))) |
                        1;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::atomic<uint64_t>& slot = problems_[(hash / 2 + attempt) % problems_.size()];
    uint64_t held = slot.load(std::memory_order_relaxed);
    if (held == hash) return;
    if (held != 0 || !slot.compare_exchange_strong(held, hash)) continue;
    note_placement();
    std::string line =
        text("truegemm bench{}{}", bench_flags(gemm, 0), p.memory == Memory::host ? " --cpu" : "");
    if (const Fill fill = with_column_major_d(p).d.fill; fill != Fill::full)
      line += text(" --triangle {}{}", p.d.hermitian ? "hermitian_" : "",
                   fill == Fill::upper ? "upper" : "lower");
    if (!library.empty()) line += text(" # {} in {}", routine, printable(library));
    // The list is only an aid, so a failure is ignored here. Writing a finding would report it.
    static_cast<void>(append_row(stem_ + kProblemsSuffix, kProblemsHeader, line + "\n"));
    return;
  }
}

bool Recorder::may_list(const Finding& finding) const {
  return would_list(finding, !incidents_.knows(finding));
}

bool Recorder::would_list(const Finding& finding, bool begins_incident) const {
  if (finding.may_recover) return held_back_.size() < kMostHeldBack;
  const int listed = quotas_[index_of(finding.fault.kind)].listed;
  // The spread of one NaN must not hide the next incident.
  if (begins_incident) return listed < 2 * kMostListed;
  const auto similar = listed_by_similarity_.find(similarity_key(finding));
  return listed < kMostListed &&
         (similar == listed_by_similarity_.end() || similar->second.listed < kMostListedSimilar);
}

uint32_t Recorder::kinds_to_capture() const {
  uint32_t kinds = 0;
  for (size_t kind = 0; kind < quotas_.size() && !stem_.empty() && !failed_; ++kind)
    kinds |= quotas_[kind].captures < most_captures_ ? 1U << kind : 0;
  return kinds;
}

bool Recorder::claim_file(std::string_view name, const Finding& finding, int64_t most) {
  const std::string claim = text("{}-{}", name, tg::name(finding.fault.kind));
  const std::optional<int64_t> number = claims_.take_one_of(claim, most);
  if (number && finding.may_recover) held_back_claims_.emplace_back(claim, *number);
  return number.has_value();
}

void Recorder::name_files(Finding& finding, bool has_capture) {
  if (stem_.empty() || failed_) return;
  if (finding.may_recover) {
    const bool too_frequent = recovered_episodes_ >= kEpisodesWithFiles &&
                              finding.fault.overflow_like &&
                              steady_ns() - last_episode_files_ns_ < kNsBetweenEpisodeFiles;
    if (!held_back_.empty() || too_frequent) return;
    last_episode_files_ns_ = steady_ns();
  }
  Quota& quota = quotas_[index_of(finding.fault.kind)];
  const std::string stem = text("{}-call{}", stem_, finding.call);
  if (has_capture && quota.captures < most_captures_) {
    if (claim_file("capture", finding, most_captures_in_run_)) {
      finding.capture = stem + ".safetensors";
    } else {
      quota.captures = most_captures_;
    }
  }
  const int most_histories = (finding.begins_incident() ? 3 : 1) * kMostHistories;
  if (quota.histories < most_histories && claim_file("history", finding, kMostHistoriesInRun))
    finding.history = stem + "-history.csv";
}

void Recorder::write_files(Finding& finding, const Capture* capture) {
  if (!finding.history.empty() && !failed_)
    warn(replace_file(finding.history, history_.csv(finding.call)));
  if (failed_) finding.history.clear();
  if (!finding.capture.empty() && !failed_)
    warn(write_capture(finding.capture, *capture, finding, variables_));
  if (failed_) finding.capture.clear();
}

void Recorder::list(const Finding& finding) {
  Quota& quota = quotas_[index_of(finding.fault.kind)];
  ++quota.listed;
  quota.captures += finding.capture.empty() ? 0 : 1;
  quota.histories += finding.history.empty() ? 0 : 1;
  Similar& similar = listed_by_similarity_[similarity_key(finding)];
  similar = {similar.listed + 1, finding.call};
}

void Recorder::print_incident(const Finding& finding) {
  int& printed = quotas_[index_of(finding.fault.kind)].printed;
  if (printed == kMostPrinted) return;
  const ProcessId process = note_placement();
  const std::string message =
      finding_text(finding, process.rank != 0 ? &process : nullptr, Style::of(STDERR_FILENO)) +
      (++printed == kMostPrinted ? "\nMore findings of this kind will be counted, but not printed."
                                 : "");
  // A program that clears its findings has asked to see the next one, whatever the run has printed.
  if (has_forgotten_incidents_) return say(message);
  say_within(kIncidentMessages, message, incident_key(finding));
}

void Recorder::forget_incidents() {
  incidents_.clear();
  has_forgotten_incidents_ = true;
  for (Quota& quota : quotas_) quota.printed = 0;
}

void Recorder::record(Finding& finding, const ShapeKey& problem, const Capture* capture,
                      uint64_t repeats, bool print) {
  counts_.add(finding.fault.kind, 1 + repeats);
  bool begins_incident = false;
  if (finding.may_recover) {
    held_back_counts_[index_of(finding.fault.kind)] += 1 + repeats;
    if (held_back_.empty()) finding.trend = trend_of(history_.magnitudes_before(finding.call));
  } else {
    begins_incident = incidents_.assign(finding, problem.hash(), history_);
  }
  const bool lists = would_list(finding, begins_incident);
  if (lists) {
    note_placement();
    name_files(finding, capture != nullptr && capture->is_useful());
    // The finding's line is written first, because its capture and history take far longer.
    if (!stem_.empty() && finding.may_recover && held_back_.empty())
      warn(create_file(stem_ + kOpenSuffix, json_line(process_)).status());
    if (!stem_.empty())
      warn(append_to_file(stem_ + (finding.may_recover ? kOpenSuffix : kLogSuffix),
                          json_line(finding)));
    write_files(finding, capture);
  }
  if (finding.may_recover) {
    if (lists) held_back_.push_back({finding, problem.hash()});
    return;
  }
  if (lists) list(finding);
  const uint64_t unlisted = repeats + (lists ? 0 : 1);
  if (const auto similar = listed_by_similarity_.find(similarity_key(finding));
      unlisted > 0 && similar != listed_by_similarity_.end())
    counts_.add_repeats(similar->second.last_call, unlisted);
  if (print && begins_incident) print_incident(finding);
}

void Recorder::record(const LayerNan& nan, bool print) {
  if (layer_nan_) return;
  layer_nan_ = nan;
  if (!stem_.empty()) warn(replace_file(stem_ + kLayersSuffix, json_line(nan)));
  if (print) say_once(layer_nan_text(nan));
}

void Recorder::clear_held_back() {
  if (!stem_.empty() && !held_back_.empty()) unlink((stem_ + kOpenSuffix).c_str());
  held_back_.clear();
  held_back_counts_ = {};
  held_back_claims_.clear();
}

void Recorder::discard_held_back() {
  for (const Kind kind : {Kind::nan, Kind::inf}) {
    counts_.add(Counter::recovered_calls, held_back_counts_[index_of(kind)]);
    counts_.add(kind, -held_back_counts_[index_of(kind)]);
  }
  counts_.add(Counter::recovered_episodes);
  ++recovered_episodes_;
  for (const auto& [finding, problem] : held_back_) {
    for (const std::string& path : {finding.capture, finding.history}) {
      if (!path.empty()) unlink(path.c_str());
    }
  }
  for (const auto& [name, number] : held_back_claims_) claims_.give_back(name, number);
  clear_held_back();
}

std::vector<Finding> Recorder::list_held_back(bool lasting, bool print) {
  std::vector<Finding> findings;
  for (auto& [finding, problem] : held_back_) {
    // If the episode is still open, only its first finding says that it might have recovered.
    finding.may_recover = !lasting && finding.fault.overflow_like && findings.empty();
    const bool begins_incident = findings.empty() && incidents_.assign(finding, problem, history_);
    if (!findings.empty()) incidents_.join(finding, problem, findings[0].incident);
    if (!stem_.empty()) warn(append_to_file(stem_ + kLogSuffix, json_line(finding)));
    list(finding);
    if (print && begins_incident) print_incident(finding);
    findings.push_back(finding);
  }
  clear_held_back();
  return findings;
}

void Recorder::note_blind_spots() {
  const std::vector<std::string> loaded = loaded_libraries();
  const auto is_loaded = [&](std::string_view part) {
    return !part.empty() && std::ranges::any_of(loaded, [&](const std::string& path) {
      return path.find(part) != std::string::npos;
    });
  };
  const bool on_gpu = is_loaded("/libcuda.so");
  counts_.set(Counter::gpu_processes, on_gpu ? 1 : 0);
  const bool only_on_gpu = counts_.get(Counter::only_gpu) != 0 && !has_called_lapack_;
  for (size_t i = 0; i < kBlindSpots.size(); ++i) {
    const BlindSpot& spot = kBlindSpots[i];
    const bool has_library =
        std::ranges::any_of(spot.libraries, is_loaded) ||
        (!is_loaded("/numpy/") && std::ranges::any_of(spot.without_numpy, is_loaded));
    counts_.set_blind_spot(i, has_library && (on_gpu || !spot.meaning.empty()) &&
                                  !(spot.needs_host_lapack && only_on_gpu));
  }
}

std::string Recorder::summary() const {
  Report report;
  report.totals = counts_.totals();
  if (layer_nan_) report.layer_nans = {*layer_nan_};
  return summary_text(report, Style::of(STDERR_FILENO));
}

}  // namespace tg
