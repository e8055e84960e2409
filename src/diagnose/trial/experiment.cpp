#include "diagnose/trial/experiment.h"

#include <algorithm>

#include "core/operation.h"
#include "core/routines.h"
#include "diagnose/trial/blas_call.h"
#include "diagnose/trial/gpu_routine_caller.h"

namespace tg::diagnose {
namespace {

// Returns, for example, "5x3x5 LUNN".
std::string form_text(const RoutineCall& call) {
  std::string letters;
  for_each_parameter(call, [&](const Parameter& parameter) {
    if (parameter.option != nullptr) letters += call.*parameter.option;
  });
  return Operation(call).shape().text() + (letters.empty() ? "" : " " + letters);
}

}  // namespace

void TrialStats::add(const TrialStats& other) {
  trials += other.trials;
  bad_trials += other.bad_trials;
  crashes += other.crashes;
  hangs += other.hangs;
  processes.insert(other.processes.begin(), other.processes.end());
  bad_processes.insert(other.bad_processes.begin(), other.bad_processes.end());
  outputs.insert(other.outputs.begin(), other.outputs.end());
  if (std::pair(other.worst.bad(), other.worst.excess) > std::pair(worst.bad(), worst.excess))
    worst = other.worst;
  largest_share = std::max(largest_share, other.largest_share);
  largest_error = std::max(largest_error, other.largest_error);
  fastest = std::min(fastest, other.fastest);
  if (ending.empty()) ending = other.ending;
}

std::string to_text(const TrialStats& stats) {
  const size_t count = stats.processes.size();
  const std::string processes = text("{} process{}", count, count == 1 ? "" : "es");
  if (!stats.bad()) return text("right in {} in {}", counted(stats.trials, "trial"), processes);
  return text("failed {} of {}, in {} of {}", stats.bad_trials, counted(stats.trials, "trial"),
              stats.bad_processes.size(), processes);
}

std::string failure_text(const TrialStats& stats) {
  if (stats.worst.bad()) return to_text(stats.worst);
  return text("the call {}: {}", stats.crashes > 0 ? "crashed" : "hung", stats.ending);
}

std::string name_of(const Subject& subject) {
  const std::string library = printable(subject.facts["library"]);
  return subject.setup.gpu >= 0 ? text("{} on GPU {}", library, subject.setup.gpu) : library;
}

std::string to_text(const Step& step) {
  const Problem& p = step.spec.problem;
  const std::string_view type = p.compute == Compute::tf32 ? "tf32" : info(p.a.type).name;
  std::string words =
      p.memory == Memory::host ? routine_name(step.routine, p.d.type) : text("{} gemm", type);
  if (const Symbol* symbol = step.gpu_symbol >= 0 ? gpu_symbol_of(step) : nullptr)
    words = symbol->types.sum != Type::none ? symbol->label : text("{} {}", type, symbol->label);
  words += " " + (step.is_product() ? shape_text(p.m, p.n, p.k, p.batch)
                                    : form_text(step.routine_call()));
  if (step.backend >= 0) words += text(" in {}", backends()[step.backend].name);
  if (step.callers > 1) words += text(", {} callers", step.callers);
  return step.core >= 0 ? words + text(", on core {}", step.core) : words;
}

}  // namespace tg::diagnose
