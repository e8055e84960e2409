#include "diagnose/report/junit.h"

#include "diagnose/report/account.h"
#include "diagnose/report/markup.h"
#include "record/finding_text.h"

namespace tg::diagnose {
namespace {

// The name has no call number or process id, so that CI can follow the test from run to run.
std::string test_case(const Report& report, const Incident& incident) {
  const Finding& finding = incident.first->finding;
  const std::string location = location_text(finding);
  const std::string title = text("{} in {}{}", name(finding.fault.kind), finding.routine,
                                 location.empty() ? "" : " at " + location);
  IncidentWriter writer(report);
  return text(
      "<testcase classname=\"truegemm\" name=\"{}\"{}>\n"
      "<failure type=\"{}\" message=\"{}\">{}</failure>\n</testcase>\n",
      escaped(title),
      finding.file.empty() ? ""
                           : text(R"( file="{}" line="{}")", escaped(finding.file), finding.line),
      name(finding.fault.kind), escaped(writer.brief(incident)), escaped(writer.whole(incident)));
}

}  // namespace

std::string junit_xml(const Report& report) {
  const std::vector<Incident> incidents = incidents_of(report);
  const std::string summary = escaped(summary_text(report));
  // Findings may have been counted that no file lists, as when the disk was full.
  const bool has_unlisted = incidents.empty() && report.faults() > 0;
  const bool fails = !report.checked_anything() || has_unlisted;
  std::string cases = text(
      "<testcase classname=\"truegemm\" name=\"the calls were checked\">\n{}</testcase>\n",
      fails ? text("<failure message=\"{}\">{}</failure>\n",
                   has_unlisted ? "findings were counted but not listed" : "no call was checked",
                   summary)
            : text("<system-out>{}</system-out>\n", summary));
  for (const Incident& incident : incidents) cases += test_case(report, incident);
  return text(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "<testsuite name=\"truegemm\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"0\">\n"
      "<properties>\n<property name=\"run\" value=\"{}\"/>\n"
      "<property name=\"command\" value=\"{}\"/>\n</properties>\n{}</testsuite>\n</testsuites>\n",
      incidents.size() + 1, incidents.size() + (fails ? 1 : 0), escaped(report.run),
      escaped(shell_line(report.command)), cases);
}

}  // namespace tg::diagnose
