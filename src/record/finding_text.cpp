#include "record/finding_text.h"

#include <algorithm>

#include "core/stray_write.h"
#include "record/frameworks.h"
#include "record/trend.h"

namespace tg {
namespace {

constexpr size_t kMostCallersShown = 3;

std::string position_text(const Finding& finding) {
  const Position& at = finding.fault.at;
  return text("{}[{}, {}]{}", printable(finding.output()), at.row, at.col,
              finding.shape.batch > 1 ? text(" of matrix {}", at.batch) : "");
}

std::string span_text(const Range& range, const char* noun) {
  return range.size() == 1 ? text("{} {}", noun, range.begin)
                           : text("{}s {} to {}", noun, range.begin, range.end - 1);
}

std::string operator_outcome_text(const Fault& fault, const OperatorAccount& account) {
  const char* value = std::isnan(fault.got) ? "NaN" : "Inf";
  const std::string when = text("step {}", account.step);
  if (account.phase == "input") return text("brought in {} with the input data of {}", value, when);
  if (account.phase == "collective")
    return text("received {} from another rank in {}", value, when);
  return printable(text("{} in the {} of {}",
                        is_non_finite(fault.kind) ? text("made {}", value) : "gave a wrong result",
                        account.phase == "optimiser" ? account.phase : account.phase + " pass",
                        when));
}

std::string operator_text(const Finding& finding, const OperatorAccount& account) {
  std::string lines = printable(finding.names.reason);
  for (const std::string& line : account.details) lines += "\n" + printable(line);
  return lines;
}

std::string outcome_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  if (finding.of_operator) return operator_outcome_text(fault, *finding.of_operator);
  if (fault.kind == Kind::precision_suspect) return "seems less precise than was asked for";
  if (fault.kind == Kind::illegal_call) return "is illegal";
  if (is_stray_write(fault))
    return finding.repaired ? "wrote outside its output, which was undone"
                            : "wrote outside its output";
  if (finding.repair_failed) return "gave a result that could not be repaired, and is still wrong";
  if (fault.kind == Kind::wrong_result)
    return finding.repaired ? "gave a wrong result, which was repaired" : "gave a wrong result";
  const char* value = fault.kind == Kind::nan ? "NaN" : "Inf";
  if (fault.origin == Origin::none) return text("gave {}", value);
  if (fault.origin == Origin::overflow) return text("overflowed to {}", value);
  return text("gave {}, brought in by {}", value, name(fault.origin));
}

std::string non_finite_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  std::string lines = text("{} in {}, the first at {}", fault.kind == Kind::nan ? "NaN" : "Inf",
                           counted(fault.elements, "element"), position_text(finding));
  if (fault.origin == Origin::none) {
    lines += "; its origin is not known, because truegemm does not understand all of this call";
  } else if (fault.origin == Origin::overflow) {
    const bool solves = finding.names.output == "X" || finding.routine.ends_with("trsv");
    lines += text("; the inputs were finite, but {}too large for {}",
                  solves ? "A is singular, or the solution is " : "", finding.type);
  } else if (finding.last_clean_call > 0) {
    lines += text("; the last clean call was {}", finding.last_clean_call);
  }
  if (finding.may_recover)
    lines += "\nNo clean step followed. Under a loss scaler, one would have made this harmless.";
  return lines;
}

std::string equation_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  const std::string lines =
      text("the outputs do not satisfy this: {}", printable(finding.names.equation));
  if (fault.bound == 0) {
    return is_finite(fault.got) ? lines
                                : text("{}\n{} is {}, though the inputs are of moderate size",
                                       lines, position_text(finding), fault.got);
  }
  return text("{}\nits two sides differ by {:.3g}{}, and rounding explains at most {:.2g}", lines,
              fault.got, fault.confirmed_rows > 0 ? text(" in column {}", fault.at.col) : "",
              fault.bound);
}

std::string error_text(const Finding& finding) {
  const Fault& fault = finding.fault;
  if (fault.kind == Kind::illegal_call)
    return printable(finding.names.reason) + "; the library computes nothing, or ends the program";
  if (!finding.names.equation.empty()) return equation_text(finding);
  const bool complex = finding.type.starts_with('c');
  const char* part = fault.imaginary ? "the imaginary part of " : "the real part of ";
  if (is_stray_write(fault)) {
    const bool padding =
        fault.at.row >= finding.shape.sizes[0] || fault.at.col >= finding.shape.sizes[1];
    return text(
        "{}{} lies in {}, and changed from {:.9g} to {:.9g}\nthe library wrote there again when "
        "the call was repeated on private memory",
        complex ? part : "", position_text(finding), padding ? "the padding" : "the other triangle",
        fault.expected, fault.got);
  }
  if (is_finite(fault.got) && !is_finite(fault.expected) && fault.bound == 0) {
    return text("{}{} is {:.9g} and should be {}\na NaN or an Inf in an input did not reach {}",
                complex ? part : "", position_text(finding), fault.got, fault.expected,
                counted(fault.elements, "element"));
  }
  std::string lines =
      text("{}{} is {:.9g} and should be {:.9g}, give or take {:.2g}", complex ? part : "",
           position_text(finding), fault.got, fault.expected, fault.bound);
  if (fault.kind == Kind::precision_suspect) {
    return lines + text(
                       "\n{} like it were sampled: not proved wrong, but as if the library had "
                       "used TF32 or 16 bits",
                       counted(fault.elements, "element"));
  }
  if (fault.rows.size() == 0) return lines;
  lines += fault.confirmed_rows > 0
               ? text("\n{} failed; recomputing {} found ", counted(fault.suspect_rows, "checksum"),
                      fault.confirmed_rows)
               : "\nrecomputing a sample found ";
  return lines + text("{}, in {} and {}", counted(fault.elements, "wrong element"),
                      span_text(fault.rows, "row"), span_text(fault.cols, "column"));
}

std::string roles_text(const MatrixRoles& roles) {
  if (roles.d.empty()) return "";
  const auto one = [](const std::string& role) {
    return printable((role.starts_with('a') ? "an " : "a ") + role);
  };
  if (roles.a.empty()) return text("\nD is {}.", one(roles.d));
  return text("\nA is {}, B is {}, and D is {}.", one(roles.a), one(roles.b), one(roles.d));
}

std::string frame_text(const Frame& frame) {
  return printable(frame.cell.empty() ? text("{}:{}", frame.file, frame.line)
                                      : text("cell {}, line {}", frame.cell, frame.line));
}

std::string source_text(const Frame& frame, const Style& style) {
  if (frame.source.empty()) return "";
  return text("\n{} {}", style.hint(text("{:>5} |", frame.line)),
              style.strong(printable(frame.source)));
}

}  // namespace

std::string location_text(const Finding& finding) {
  if (!finding.stack.empty()) return frame_text(finding.stack[0]);
  return finding.file.empty() ? "" : frame_text({finding.file, finding.line});
}

std::string headline_text(const Finding& finding, const ProcessId* process, const Style& style) {
  const std::string location = location_text(finding);
  return style.fault(text(
             "call {}{} {}", finding.call,
             process != nullptr ? text(" of rank {} (pid {})", process->rank, process->pid) : "",
             outcome_text(finding))) +
         printable(text(": {}{}{}{}{}",
                        finding.of_operator ? finding.operator_name : finding.routine,
                        finding.fault.kind == Kind::illegal_call || finding.of_operator
                            ? ""
                            : " " + finding.shape.text(),
                        location.empty() ? "" : " at " + location,
                        finding.layer.empty() ? "" : " in " + finding.layer,
                        finding.label.empty() ? "" : text(" [{}]", finding.label)));
}

std::string stack_text(const Finding& finding, const Style& style) {
  std::string lines;
  if (finding.stack.empty()) {
    for (size_t i = 0; i < std::min(finding.backtrace.size(), kMostCallersShown); ++i)
      lines += "\nfrom " + printable(finding.backtrace[i]);
    return lines;
  }
  lines = source_text(finding.stack[0], style);
  for (size_t i = 1; i < std::min(finding.stack.size(), 1 + kMostCallersShown); ++i) {
    const Frame& frame = finding.stack[i];
    const bool named = !frame.function.empty() && !frame.function.starts_with('<');
    lines += text("\ncalled from {}{}{}", frame_text(frame),
                  named ? ", in " + printable(frame.function) : "", source_text(frame, {}));
  }
  return lines;
}

std::string description_text(const Finding& finding, const ProcessId* process, const Style& style) {
  if (finding.of_operator) {
    const bool grew = finding.trend && finding.trend->grew();
    return text("{}{}\n{}{}", headline_text(finding, process, style), stack_text(finding, style),
                operator_text(finding, *finding.of_operator),
                grew ? "\n" + trend_text(*finding.trend) : "");
  }
  std::string lines = text(
      "{}{}\n{}\n{}", headline_text(finding, process, style), stack_text(finding, style),
      printable(text("{}{}{}", finding.library,
                     finding.library_details.empty() ? "" : text(" ({})", finding.library_details),
                     finding.operator_name.empty() ? "" : ", called by " + finding.operator_name)),
      is_non_finite(finding.fault.kind) ? non_finite_text(finding) : error_text(finding));
  lines += roles_text(finding.roles);
  if (finding.sampled_after && is_non_finite(finding.fault.kind)) {
    lines += text("\nCalls were sampled, so the first bad one is in ({}..{}].",
                  *finding.sampled_after, finding.call);
  }
  if (finding.trend) lines += "\n" + trend_text(*finding.trend);
  return lines;
}

std::vector<std::string> advice_for(const Finding& finding) {
  const Fault& fault = finding.fault;
  if (!is_non_finite(fault.kind)) return {};
  const Framework& framework = framework_named(finding.framework);
  // Growth over fewer calls may be only that from one layer to the next.
  constexpr uint64_t kCallsOfDivergence = 4;
  const std::optional<Trend>& trend = finding.trend;
  if (trend && trend->grew() && trend->to_call - trend->from_call >= kCallsOfDivergence)
    return {std::string(framework.if_growing)};
  if (finding.of_operator && !finding.of_operator->cure.empty())
    return {printable(finding.of_operator->cure)};
  if (fault.origin == Origin::overflow || fault.origin == Origin::none) return {};
  std::vector<std::string> advice = {
      "This is only the first visible symptom: the bad value was made before this call."};
  if (!framework.operands.empty() && finding.roles.a.empty() &&
      finding.shape.kind == OperationKind::product &&
      finding.routine.find("gemv") == std::string::npos &&
      (fault.origin == Origin::a || fault.origin == Origin::b))
    advice.emplace_back(framework.operands);
  advice.push_back(text("The usual sources are {}.", framework.usual_sources));
  // None of these ways can stop a kernel of a compiled program.
  if (!framework.how_to_stop.empty() && (finding.device.empty() || !framework.library.empty()))
    advice.push_back(text("To stop the program {}", framework.how_to_stop));
  return advice;
}

std::string next_step_text(std::string_view command, const Style& style) {
  return text("\n{} {}", style.hint("next:"), command);
}

std::string files_text(const Finding& finding, const Style& style) {
  std::string lines = finding.history.empty() ? "" : "\nhistory: " + printable(finding.history);
  if (finding.capture.empty()) return lines;
  return lines + next_step_text("truegemm diagnose " + shell_word(finding.capture), style);
}

std::string finding_text(const Finding& finding, const ProcessId* process, const Style& style) {
  std::string lines = description_text(finding, process, style);
  if (finding.begins_incident()) {
    for (const std::string& line : advice_for(finding)) lines += "\n" + line;
  }
  return lines + files_text(finding, style);
}

}  // namespace tg
