#include "record/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace tg {
namespace {

using Json = nlohmann::ordered_json;

// A path or an argument need not be UTF-8.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

// JSON has no NaN or Inf, so those are strings.
Json number(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "nan";
  return value > 0 ? "inf" : "-inf";
}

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

Json to_json(const Finding& finding) {
  const Fault& fault = finding.fault;
  Json json = {{"kind", name(fault.kind)}};
  if (fault.origin != Origin::none) json["origin"] = name(fault.origin);
  json.update({{"call", finding.call},
               {"time_ns", finding.time_ns},
               {"routine", finding.routine},
               {"m", finding.m},
               {"n", finding.n},
               {"k", finding.k},
               {"batch", finding.batch},
               {"type", finding.type},
               {"library", finding.library},
               {"library_details", finding.library_details},
               {"batch_index", fault.at.batch},
               {"row", fault.at.row},
               {"column", fault.at.col},
               {"elements", fault.elements},
               {"got", number(fault.got)}});
  if (fault.kind == Kind::wrong_result) {
    json.update({{"expected", number(fault.expected)},
                 {"bound", number(fault.bound)},
                 {"suspect_rows", fault.suspect_rows},
                 {"confirmed_rows", fault.confirmed_rows}});
  }
  return json;
}

Finding finding_in(const Json& json) {
  Fault fault{.kind = named<Kind>(kKindNames, json.at("kind")),
              .origin = named<Origin>(kOriginNames, json.value("origin", "")),
              .at = {json.at("batch_index"), json.at("row"), json.at("column")},
              .elements = json.at("elements"),
              .got = number_in(json.at("got"))};
  if (fault.kind == Kind::wrong_result) {
    fault.expected = number_in(json.at("expected"));
    fault.bound = number_in(json.at("bound"));
    fault.suspect_rows = json.at("suspect_rows");
    fault.confirmed_rows = json.at("confirmed_rows");
  }
  return {fault,
          json.at("call"),
          json.at("time_ns"),
          json.at("routine"),
          json.at("m"),
          json.at("n"),
          json.at("k"),
          json.at("batch"),
          json.at("type"),
          json.at("library"),
          json.at("library_details")};
}

template <typename Read>
auto parse(std::string_view line, Read read) -> Result<decltype(read(Json()))> {
  // Nothing of ours nests deeper, and copying a value recurses.
  constexpr int kDeepest = 8;
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kDeepest) throw std::invalid_argument("it nests too deeply");
    return true;
  };
  try {
    const Json json = Json::parse(line, limit_depth);
    if (const int format = json.value("format", kRunFormat); format != kRunFormat) {
      return unsupported("it has format {}, and this truegemm reads format {}", format, kRunFormat);
    }
    return read(json);
  } catch (const std::exception& error) {
    // After the library's own "[json.exception.parse_error.101] ".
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
  Json json = {{"format", kRunFormat}};
  json.update(to_json(process));
  return dump(json);
}

std::string json_line(const Finding& finding) { return dump(to_json(finding)); }

Result<RunHeader> parse_run_header(std::string_view line) {
  return parse(line, [](const Json& json) {
    return RunHeader{json.at("started_ns"), json.at("command")};
  });
}

Result<ProcessId> parse_process(std::string_view line) {
  return parse(line, [](const Json& json) {
    return ProcessId{json.at("rank"), json.at("pid"), json.at("host")};
  });
}

Result<Finding> parse_finding(std::string_view line) { return parse(line, finding_in); }

std::string report_json(const Report& report) {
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
  for (const auto& [finding, process] : report.findings) {
    findings.push_back(to_json(finding));
    findings.back().update(to_json(process));
  }
  return dump({{"format", kRunFormat},
               {"run", report.run},
               {"command", report.command},
               {"calls", report.total(Tally::calls)},
               {"checked", report.checked()},
               {"checked_by", checked},
               {"unchecked", unchecked},
               {"routed_calls", report.total(Tally::routed)},
               {"cleared_calls", report.total(Tally::cleared)},
               {"graph_replays", report.total(Tally::graph_replays)},
               {"wrong_calls", report.total(name(Kind::wrong_result))},
               {"nan_calls", report.total(name(Kind::nan))},
               {"inf_calls", report.total(name(Kind::inf))},
               {"repaired_calls", report.total("repaired")},
               {"findings", findings},
               {"unlisted_findings", report.unlisted_faults()},
               {"processes", processes},
               {"warnings", report.warnings}},
              2);
}

}  // namespace tg
