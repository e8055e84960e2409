#include "diagnose/report/plots.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "diagnose/report/markup.h"
#include "diagnose/report/profile_text.h"

namespace tg::diagnose {
namespace {

// A logarithmic axis that spans whole decades, from 10^least at the coordinate `from` to 10^most at
// `to`.
struct LogAxis {
  double from, to;
  int least = INT32_MAX;
  int most = INT32_MIN;

  void extend_to(double value) {
    least = std::min(least, static_cast<int>(std::floor(std::log10(value))));
    most = std::max(most, static_cast<int>(std::floor(std::log10(value))) + 1);
  }
  double at_decade(double decade) const {
    return from + (to - from) * (decade - least) / (most - least);
  }
  double at(double value) const { return at_decade(std::log10(value)); }
};

std::string grid(const LogAxis& x, const LogAxis& y) {
  constexpr std::string_view kTick =
      R"(<path class="grid" d="M{:.0f} {:.0f}L{:.0f} {:.0f}"/><text x="{:.0f}" y="{:.0f}" text-anchor="{}">{:g}</text>)";
  std::string svg;
  for (int decade = x.least; decade <= x.most; ++decade) {
    const double value = std::pow(10, decade);
    svg += text(kTick, x.at(value), y.from, x.at(value), y.to, x.at(value), y.from + 16, "middle",
                value);
  }
  for (int decade = y.least; decade <= y.most; ++decade) {
    const double value = std::pow(10, decade);
    svg += text(kTick, x.from, y.at(value), x.to, y.at(value), x.from - 6, y.at(value) + 4, "end",
                value / 1000);
  }
  return svg +
         text(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="middle">operations for each byte</text>)"
              R"(<text x="4" y="12">TFLOP/s</text>)",
              (x.from + x.to) / 2, y.from + 32);
}

}  // namespace

std::string roofline_plot(const std::vector<ProfileRow>& profile) {
  constexpr size_t kMostPoints = 200;
  LogAxis x{60, 1040};
  LogAxis y{220, 24};
  std::vector<const ProfileRow*> rows;
  for (const ProfileRow& row : profile) {
    if (row.roof_share() == 0 || rows.size() == kMostPoints) continue;
    rows.push_back(&row);
    x.extend_to(row.problem.intensity());
    x.extend_to(row.roof->flops_per_ns / row.roof->bytes_per_ns);
    y.extend_to(row.flops_per_ns());
    y.extend_to(row.roof->flops_per_ns);
  }
  if (rows.empty()) return "";
  std::set<std::string> roofs;
  std::string points;
  for (const ProfileRow* row : rows) {
    const auto [flops, bytes] = *row->roof;
    const double first = std::max(std::pow(10, x.least), std::pow(10, y.least) / bytes);
    roofs.insert(text(
        R"(<path class="roof" d="M{:.1f} {:.1f}L{:.1f} {:.1f}H{}"/><text x="{}" y="{:.1f}">{}</text>)",
        x.at(first), y.at(first * bytes), x.at(flops / bytes), y.at(flops), x.to, x.to + 4,
        y.at(flops) + 4, row->problem.type_name()));
    // A point's area grows with the problem's total time.
    points += text(
        R"(<circle class="point{}" cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}: {}</title></circle>)",
        row->advice ? " advised" : "", x.at(row->problem.intensity()), y.at(row->flops_per_ns()),
        3.5 + 8 * std::sqrt(row->total_ns() / rows[0]->total_ns()), escaped(row->problem.title()),
        duration_text(row->total_ns()));
  }
  std::string svg =
      R"(<svg id="roofline" viewBox="0 0 1080 258" role="img" aria-label="Roofline">)" + grid(x, y);
  for (const std::string& roof : roofs) svg += roof;
  return svg + points + "</svg>";
}

std::string history_plot(std::span<const CallMagnitude> calls, const Finding& finding) {
  constexpr int kMostGridLines = 5;
  constexpr double kLeft = 60;
  constexpr double kRight = 1040;
  if (calls.size() < 2 || calls.back().call >= finding.call) return "";
  const auto x = [&](uint64_t call) {
    return kLeft + (kRight - kLeft) * static_cast<double>(call - calls.front().call) /
                       static_cast<double>(finding.call - calls.front().call);
  };
  LogAxis y{150, 24};
  for (const CallMagnitude& call : calls) y.extend_to(call.largest);
  std::string svg =
      R"(<svg class="history" viewBox="0 0 1080 172" role="img" aria-label="History">)"
      R"(<text x="4" y="12">the largest magnitude in each call</text>)";
  const int step = (y.most - y.least - 1) / kMostGridLines + 1;
  for (int decade = y.least; decade <= y.most; decade += step) {
    svg += text(
        R"(<path class="grid" d="M{0} {1:.0f}H{2}"/><text x="{3}" y="{4:.0f}" text-anchor="end">1e{5}</text>)",
        kLeft, y.at_decade(decade), kRight, kLeft - 6, y.at_decade(decade) + 4, decade);
  }
  const std::optional<Trend>& trend = finding.trend;
  if (trend && trend->grew() && trend->from_call >= calls.front().call) {
    const double from = x(trend->from_call);
    svg += text(
        R"(<rect class="growth" x="{0:.0f}" y="{1}" width="{2:.0f}" height="{3}"/><text x="{4:.0f}" y="12" text-anchor="end">growing since call {5}</text>)",
        from, y.to, kRight - from, y.from - y.to, kRight, trend->from_call);
  }
  svg += R"(<polyline class="magnitudes" points=")";
  for (const CallMagnitude& call : calls)
    svg += text("{:.1f},{:.0f} ", x(call.call), y.at(call.largest));
  return svg +
         text(
             R"("/><path class="fault" d="M{0} {1}V{2}"/><text x="{3}" y="{4}">call {5}</text><text x="{0}" y="{4}" text-anchor="end">{6} in call {7}</text></svg>)",
             kRight, y.to, y.from, kLeft, y.from + 16, calls.front().call,
             finding.fault.kind == Kind::nan ? "NaN" : "Inf", finding.call);
}

}  // namespace tg::diagnose
