#include "record/json.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <stdexcept>

#include "core/stray_write.h"
#include "record/finding_text.h"
#include "record/incidents.h"
#include "record/job.h"
#include "record/json_value.h"

namespace tg {
namespace {

using Names = FaultNames<std::string>;
constexpr std::pair<const char*, std::string Names::*> kFaultNames[] = {
    {"output", &Names::output},
    {"equation", &Names::equation},
    {"argument", &Names::argument},
    {"reason", &Names::reason}};

constexpr std::pair<const char*, std::string Frame::*> kFrameTexts[] = {
    {"function", &Frame::function}, {"source", &Frame::source}, {"cell", &Frame::cell}};

std::string dump(const Json& json, int indent = -1) { return json_text(json, indent) + '\n'; }

double number_in(const Json& json) {
  if (json == "inf") return INFINITY;
  if (json == "-inf") return -INFINITY;
  return json == "nan" ? NAN : json.get<double>();
}

template <typename Enum, size_t kCount>
Enum named(const std::array<std::string_view, kCount>& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument(text("'{}' is not known", name));
  return static_cast<Enum>(found - names.begin());
}

Json to_json(const ProcessId& process) {
  return {{"rank", process.rank}, {"pid", process.pid}, {"host", process.host}};
}

Json to_json(const LayerNan& nan) {
  Json json = {{"first_bad", nan.first_bad}, {"seen_ns", nan.seen_ns}};
  if (!nan.last_clean.empty()) json["last_clean"] = nan.last_clean;
  return json;
}

Json to_json(const Frame& frame) {
  Json json = {{"file", frame.file}, {"line", frame.line}};
  for (const auto& [field, member] : kFrameTexts) {
    if (!(frame.*member).empty()) json[field] = frame.*member;
  }
  return json;
}

Json incidents_json(const Report& report) {
  Json all = Json::array();
  for (const Incident& incident : incidents_of(report)) {
    Json indices = Json::array();
    for (const ReportedFinding* found : incident.findings)
      indices.push_back(found - report.findings.data());
    all.push_back({{"kind", name(incident.first->finding.fault.kind)},
                   {"first", incident.first - report.findings.data()},
                   {"findings", indices},
                   {"calls", incident.calls},
                   {"processes", incident.processes.size()},
                   {"ranks", incident.ranks}});
  }
  return all;
}

constexpr std::array<std::pair<const char*, std::string MatrixRoles::*>, 3> kRoles = {
    {{"A", &MatrixRoles::a}, {"B", &MatrixRoles::b}, {"D", &MatrixRoles::d}}};

Json operators_json(const Report& report) {
  return {{"scanned", report.total(Counter::operators_scanned)},
          {"verified", report.total(Counter::operators_verified)},
          {"repeated", report.total(Counter::operators_repeated)},
          {"unjudged", report.total(Counter::operators_unjudged)},
          {"calls_followed", report.total(Counter::left_to_operators)}};
}

Json job_json(const Report& report) {
  Json json = {
      {"nan_source", nullptr}, {"suspect", nullptr}, {"missing_ranks", missing_ranks(report)}};
  if (const std::optional<NanSource> source = nan_source(report)) {
    Json& own = json["nan_source"] = to_json(source->first->process);
    own.update({{"call", source->first->finding.call},
                {"certain", source->certain},
                {"why", source->why}});
  }
  if (const std::optional<BlamedHardware> blamed = hardware_to_blame(report))
    json["suspect"] = {{"host", blamed->host}, {"device", blamed->device}};
  return json;
}

// The paths of the finding's files are written relative to `folder`, or as bare names without one.
Json to_json(const Finding& finding, const std::filesystem::path& folder = {}) {
  const Fault& fault = finding.fault;
  Json json = {{"kind", name(fault.kind)}};
  if (fault.origin != Origin::none) json["origin"] = name(fault.origin);
  json.update({{"call", finding.call}, {"time_ns", finding.time_ns}, {"routine", finding.routine}});
  json.update(shape_json(finding.shape));
  json.update({{"type", finding.type},
               {"library", finding.library},
               {"library_details", finding.library_details},
               {"batch_index", fault.at.batch},
               {"row", fault.at.row},
               {"column", fault.at.col},
               {"elements", fault.elements},
               {"got", json_number(fault.got)}});
  json["seen_ns"] = finding.seen_ns;
  if (!finding.file.empty()) json.update({{"file", finding.file}, {"line", finding.line}});
  if (!finding.backtrace.empty()) json["backtrace"] = finding.backtrace;
  for (const Frame& frame : finding.stack) json["stack"].push_back(to_json(frame));
  for (const auto& [object, address, modified_ns] : finding.addresses) {
    json["addresses"].push_back(
        {{"object", object}, {"address", address}, {"modified_ns", modified_ns}});
  }
  if (!finding.framework.empty()) json["framework"] = finding.framework;
  if (!finding.operator_name.empty()) json["operator"] = finding.operator_name;
  if (const std::optional<OperatorAccount>& account = finding.of_operator) {
    json.update({{"phase", account->phase},
                 {"step", account->step},
                 {"role", account->role},
                 {"cause", account->cause},
                 {"cure", account->cure},
                 {"details", account->details}});
  }
  for (const auto& [matrix, role] : kRoles) {
    if (!(finding.roles.*role).empty()) json["roles"][matrix] = finding.roles.*role;
  }
  if (finding.incident != 0) json["incident"] = finding.incident;
  if (const std::optional<Trend>& trend = finding.trend) {
    json["trend"] = {{"from_call", trend->from_call},
                     {"to_call", trend->to_call},
                     {"from", trend->from},
                     {"to", trend->to}};
  }
  if (!finding.label.empty()) json["label"] = finding.label;
  if (!finding.layer.empty()) json["layer"] = finding.layer;
  if (!finding.device.empty()) json["device"] = finding.device;
  if (is_stray_write(fault)) json["stray_write"] = true;
  if (fault.imaginary) json["imaginary"] = true;
  for (const auto& [field, member] : kFaultNames) {
    if (!(finding.names.*member).empty()) json[field] = finding.names.*member;
  }
  if (finding.repair_failed) json["repair_failed"] = true;
  if (!is_non_finite(fault.kind)) {
    json.update({{"expected", json_number(fault.expected)},
                 {"bound", json_number(fault.bound)},
                 {"suspect_rows", fault.suspect_rows},
                 {"confirmed_rows", fault.confirmed_rows},
                 {"repaired", finding.repaired}});
  }
  if (fault.rows.size() > 0) {
    json.update({{"rows", {fault.rows.begin, fault.rows.end}},
                 {"columns", {fault.cols.begin, fault.cols.end}}});
  }
  if (finding.may_recover) json["may_recover"] = true;
  if (finding.last_clean_call > 0) json["last_clean_call"] = finding.last_clean_call;
  if (finding.sampled_after) {
    json["sampled_after"] = *finding.sampled_after;
    for (const auto& [problem, kernel, calls] : finding.window)
      json["window"].push_back({{"problem", problem}, {"kernel", kernel}, {"calls", calls}});
  }
  for (const auto& [field, name] :
       {std::pair{"capture", &finding.capture}, {"history", &finding.history}}) {
    const std::filesystem::path path = *name;
    if (!name->empty())
      json[field] = (folder.empty() ? path.filename() : path.lexically_relative(folder)).string();
  }
  return json;
}

Json to_json(const ProfileRow& row) {
  const ProfiledProblem& p = row.problem;
  const auto if_known = [](double value) { return value > 0 ? Json(value) : Json(); };
  Json json = {{"routine", p.routine},
               {"m", p.m},
               {"n", p.n},
               {"k", p.k},
               {"batch", p.batch},
               {"transposes", p.transposes},
               {"type", info(p.type).name},
               {"compute", kComputeNames[static_cast<size_t>(p.compute)]},
               {"device", p.device},
               {"kernel", p.kernel},
               {"layer", p.layer},
               {"first_call", row.first_call},
               {"calls", row.calls},
               {"timed_calls", row.timed_calls},
               {"seconds", if_known(row.total_ns() / 1e9)},
               {"tflops", if_known(row.flops_per_ns() / 1000)},
               {"bytes", p.bytes},
               {"intensity", p.intensity()},
               {"roofline_share", if_known(row.roof_share())},
               {"bound", nullptr},
               {"advice", nullptr}};
  if (row.roof) json["bound"] = row.roof->memory_bound(p) ? "memory" : "compute";
  if (const std::optional<Advice>& advice = row.advice) {
    json["advice"] = {{"kind", advice->kind},
                      {"remedy", advice->remedy},
                      {"saves_seconds", advice->gain_ns / 1e9}};
  }
  return json;
}

// Reads a time, and clamps it so that a few times can be added without overflow.
int64_t time_in(const Json& json, const char* name, int64_t otherwise) {
  return std::clamp(json.value(name, otherwise), INT64_MIN / 4, INT64_MAX / 3);
}

OperationShape shape_in(const Json& json) {
  const std::string name = json.value("operation", std::string(info(OperationKind::product).name));
  const auto* const row = std::ranges::find(kOperations, name, &OperationInfo::name);
  if (row == kOperations.end() || !row->is_call)
    throw std::invalid_argument(text("'{}' is not known", name));
  OperationShape shape{static_cast<OperationKind>(row - kOperations.begin()), {}, json.at("batch")};
  for (size_t i = 0; i < shape.sizes.size() && row->size_names[i] != nullptr; ++i)
    shape.sizes[i] = json.at(row->size_names[i]);
  return shape;
}

void read_call_site(const Json& json, Finding& finding) {
  finding.file = json.value("file", "");
  finding.line = json.value("line", 0);
  finding.backtrace = json.value("backtrace", std::vector<std::string>());
  for (const Json& entry : json.value("stack", Json::array())) {
    Frame& frame = finding.stack.emplace_back(Frame{entry.at("file"), entry.at("line")});
    for (const auto& [field, member] : kFrameTexts) frame.*member = entry.value(field, "");
  }
  for (const Json& entry : json.value("addresses", Json::array()))
    finding.addresses.push_back({entry.at("object"), entry.at("address"), entry.at("modified_ns")});
  finding.framework = json.value("framework", "");
  finding.operator_name = json.value("operator", "");
}

Trend trend_in(const Json& json) {
  const Trend trend{json.at("from_call"), json.at("to_call"), json.at("from"), json.at("to")};
  if (!(trend.from > 0 && trend.to >= trend.from && trend.to_call > trend.from_call))
    throw std::invalid_argument("its trend is out of range");
  return trend;
}

Finding finding_in(const Json& json) {
  Fault fault{.kind = named<Kind>(kKindNames, json.at("kind")),
              .origin = named<Origin>(kOriginNames, json.value("origin", "")),
              .at = {json.at("batch_index"), json.at("row"), json.at("column")},
              .imaginary = json.value("imaginary", false),
              .elements = json.at("elements"),
              .got = number_in(json.at("got"))};
  if (json.contains("rows")) {
    fault.rows = {json.at("rows").at(0), json.at("rows").at(1)};
    fault.cols = {json.at("columns").at(0), json.at("columns").at(1)};
  }
  if (!is_non_finite(fault.kind)) {
    fault.expected = number_in(json.at("expected"));
    fault.bound = number_in(json.at("bound"));
    fault.suspect_rows = json.at("suspect_rows");
    fault.confirmed_rows = json.at("confirmed_rows");
  }
  Finding finding{fault,
                  json.at("call"),
                  json.at("time_ns"),
                  json.at("routine"),
                  shape_in(json),
                  json.at("type"),
                  json.at("library"),
                  json.at("library_details"),
                  json.value("repaired", false),
                  json.value("may_recover", false),
                  json.value("last_clean_call", uint64_t{0})};
  if (json.contains("sampled_after")) finding.sampled_after = json.at("sampled_after");
  for (const Json& entry : json.value("window", Json::array()))
    finding.window.push_back({entry.at("problem"), entry.at("kernel"), entry.at("calls")});
  finding.capture = json.value("capture", "");
  finding.history = json.value("history", "");
  read_call_site(json, finding);
  finding.incident = json.value("incident", uint64_t{0});
  if (json.contains("phase")) {
    finding.of_operator = {json.at("phase"), json.at("step"), json.at("role"),
                           json.at("cause"), json.at("cure"), json.at("details")};
  }
  const Json roles = json.value("roles", Json::object());
  for (const auto& [matrix, role] : kRoles) finding.roles.*role = roles.value(matrix, "");
  if (json.contains("trend")) finding.trend = trend_in(json.at("trend"));
  finding.label = json.value("label", "");
  finding.layer = json.value("layer", "");
  finding.device = json.value("device", "");
  finding.repair_failed = json.value("repair_failed", false);
  for (const auto& [field, member] : kFaultNames) finding.names.*member = json.value(field, "");
  finding.time_ns = time_in(json, "time_ns", 0);
  finding.seen_ns = time_in(json, "seen_ns", finding.time_ns);
  return finding;
}

template <typename Read>
auto parse(std::string_view line, Read read) -> Result<decltype(read(Json()))> {
  // Our files never nest deeper. The limit protects the stack, since copying a value recurses.
  constexpr int kDeepest = 8;
  std::string key;
  const auto guard = [&key](int depth, Json::parse_event_t event, Json& value) {
    if (depth > kDeepest) throw std::invalid_argument("it nests too deeply");
    if (event == Json::parse_event_t::key) value.get_to(key);
    if (!value.is_number() || key == "got" || key == "expected" || key == "bound" ||
        key == "from" || key == "to")
      return true;
    // Numbers are bounded, because an out-of-range cast to an integer is undefined, and so is a sum
    // that overflows.
    const double most = key.ends_with("_ns") ? 0x1p63 : 0x1p48;
    if (value.is_number_float() ? !(value >= 0 && value < 0x1p31)
                                : std::abs(value.get<double>()) >= most)
      throw std::invalid_argument(text("its {} is out of range", printable(key.substr(0, 40))));
    return true;
  };
  try {
    const Json json = Json::parse(line, guard);
    if (const int format = json.value("format", kRunFormat); format != kRunFormat) {
      return unsupported("it has format {}, and this truegemm reads format {}", format, kRunFormat);
    }
    return read(json);
  } catch (const std::exception& error) {
    // The JSON library's prefix, such as "[json.exception.parse_error.101] ", is dropped.
    const std::string_view what = error.what();
    return invalid("{}", what.starts_with('[') ? what.substr(what.find(' ') + 1) : what);
  }
}

}  // namespace

std::string json_line(const RunHeader& header) {
  return dump({{"format", kRunFormat},
               {"truegemm", TG_VERSION},
               {"started_ns", header.started_ns},
               {"command", header.command}});
}

std::string json_line(const ProcessId& process) {
  Json json = {{"format", kRunFormat}, {"revision", kRunRevision}};
  json.update(to_json(process));
  json.update({{"ranks", process.ranks},
               {"clock_lead_ns", process.clock_lead_ns},
               {"started_ns", process.started_ns}});
  return dump(json);
}

std::string json_line(const Finding& finding) { return dump(to_json(finding)); }

std::string json_line(const LayerNan& nan) {
  Json json = {{"format", kRunFormat}};
  json.update(to_json(nan));
  return dump(json);
}

Result<RunHeader> parse_run_header(std::string_view line) {
  return parse(line, [](const Json& json) {
    return RunHeader{json.at("started_ns"), json.at("command")};
  });
}

Result<ProcessId> parse_process(std::string_view line) {
  return parse(line, [](const Json& json) {
    return ProcessId{json.at("rank"),
                     json.at("pid"),
                     json.at("host"),
                     json.value("ranks", 0),
                     time_in(json, "clock_lead_ns", 0),
                     time_in(json, "started_ns", 0)};
  });
}

Result<Finding> parse_finding(std::string_view line) { return parse(line, finding_in); }

Result<LayerNan> parse_layer_nan(std::string_view line) {
  return parse(line, [](const Json& json) {
    return LayerNan{json.value("last_clean", ""), json.at("first_bad"),
                    time_in(json, "seen_ns", 0)};
  });
}

std::string json_for_program(const Finding& finding) {
  Json json = to_json(finding, "/");
  for (const char* field : {"capture", "history"}) {
    if (json.contains(field)) json[field] = "/" + json[field].get<std::string>();
  }
  json["message"] = finding_text(finding, nullptr);
  return json_text(json);
}

std::string json_string(std::string_view word) { return json_text(word); }

std::string as_valid_utf8(std::string_view bytes) { return Json::parse(json_text(bytes)); }

std::string report_json(const Report& report, const std::string& folder) {
  Json checked = Json::object();
  Json unchecked = Json::object();
  for (const CoverageInfo& coverage : kCoverage) {
    const uint64_t count = report.total(coverage.name);
    if (count > 0) (coverage.checked ? checked : unchecked)[std::string(coverage.name)] = count;
  }
  if (report.awaiting_verdict() > 0) unchecked["no_verdict"] = report.awaiting_verdict();
  Json processes = Json::array();
  for (const ProcessId& process : report.processes) processes.push_back(to_json(process));
  Json findings = Json::array();
  for (const ReportedFinding& found : report.findings) {
    findings.push_back(to_json(found.finding, folder));
    findings.back().update(to_json(found.process));
    if (found.repeats > 0) findings.back()["repeats"] = found.repeats;
  }
  Json layer_nans = Json::array();
  for (const LayerNan& nan : report.layer_nans) {
    layer_nans.push_back(to_json(nan));
    layer_nans.back().update(to_json(nan.process));
  }
  Json recurring = Json::array();
  for (const auto& [problem, kernel, runs] : report.recurring)
    recurring.push_back({{"problem", problem}, {"kernel", kernel}, {"runs", runs}});
  Json unseen = Json::array();
  for (const BlindSpot& spot : kBlindSpots) {
    if (report.total(spot.name) > 0) unseen.push_back(spot.name);
  }
  const std::optional<double> seen = report.seen_share();
  Json json = {{"format", kRunFormat},
               {"revision", kRunRevision},
               {"run", report.run},
               {"command", report.command},
               {"calls", report.total(Counter::calls)},
               {"checked", report.checked()},
               {"checked_by", checked},
               {"unchecked", unchecked},
               {"checked_share", report.checked_share()},
               {"seen_share", seen ? Json(*seen) : Json()},
               {"blind_spots", unseen},
               {"routed_calls", report.total(Counter::routed)},
               {"cleared_calls", report.total(Counter::cleared)},
               {"graph_replays", report.total(Counter::graph_replays)},
               {"wrong_calls", report.total(name(Kind::wrong_result))},
               {"nan_calls", report.total(name(Kind::nan))},
               {"inf_calls", report.total(name(Kind::inf))},
               {"precision_suspect_calls", report.total(name(Kind::precision_suspect))},
               {"illegal_calls", report.total(name(Kind::illegal_call))},
               {"repaired_calls", report.total(Counter::repaired)},
               {"recovered_episodes", report.total(Counter::recovered_episodes)},
               {"recovered_calls", report.total(Counter::recovered_calls)},
               {"findings", findings},
               {"unlisted_findings", report.unlisted_faults()},
               {"suppressed_findings", report.total(Counter::suppressed)},
               {"incidents", incidents_json(report)},
               {"operators", operators_json(report)},
               {"layer_nans", layer_nans},
               {"recurring", recurring},
               {"processes", processes},
               {"warnings", report.warnings}};
  json.update(job_json(report));
  json["saving"] = nullptr;
  if (const uint64_t run_ns = report.total(Counter::fast_run_ns); run_ns > 0) {
    json["saving"] = {{"seconds", report.saved_seconds()},
                      {"run_seconds", 1e-9 * static_cast<double>(run_ns)},
                      {"uncompared_calls", report.uncompared_calls()}};
    for (const SavingBasisInfo& basis : kSavingBases)
      json["saving"]["by"][std::string(basis.name)] = report.saved_seconds(basis);
  }
  json["profile"] = Json::array();
  for (const ProfileRow& row : report.profile) json["profile"].push_back(to_json(row));
  return dump(json, 2);
}

}  // namespace tg
