// All that the kernel does before a call and after it, apart from telling the host that it is done.
//
// `Tasks` is a BlockTaskQueue on a GPU. Everything runs in stream order, so the program cannot yet
// have reused the operands when they are captured or repaired.
#pragma once

#include "check/gpu/routines/judge.h"
#include "check/gpu/routines/repair.h"

namespace tg::routines {

// Every block gets the same outcome.
struct Outcome {
  bool faulty = false;
  bool non_finite = false;
  bool repaired = false;
};

template <typename Tasks>
class Steps {
 public:
  // Unless it `verifies`, it only scans for NaN and Inf.
  TG_DEVICE Steps(const Params& params, bool verifies, Tasks& tasks)
      : params_(params),
        findings_(*params.findings),
        verifies_(verifies),
        tasks_(tasks),
        judge_(params, verifies, tasks) {}

  TG_STEP void before_call() {
    tasks_.by_threads(1 + params_.verified.size(), [&](int64_t index) {
      if (index > 0) params_.members[index - 1] = {};
      if (index > 0) return;
      memset(static_cast<void*>(&findings_), 0, sizeof findings_);
      findings_.alpha = number_of(params_.alpha, params_.type);
      // The beta of a Hermitian update is real, also in device memory.
      const bool is_real = params_.outputs[0].layout.hermitian;
      findings_.beta = number_of(params_.beta, is_real ? part_type(params_.type) : params_.type);
      findings_.inputs.scale =
          non_finite_classes(findings_.alpha) | non_finite_classes(findings_.beta);
    });
    Scanner(params_, tasks_).read_inputs();
    if (verifies_) judge_.sum_input_side();
  }

  TG_STEP Outcome after_call() {
    if (params_.result_on_host)
      tasks_.by_threads(1, [&](int64_t) { set_element(params_.outputs[0], {}, params_.result); });
    const auto found = judge_.run();
    const bool wrong = found == Judge<Tasks>::kWrong;
    if (wrong) Scanner(params_, tasks_).read_inputs();
    const bool changed =
        wrong && tasks_.decide([&] { return findings_.judgement.digest != findings_.digest; }) != 0;
    if (found == Judge<Tasks>::kClean || changed) {
      if (changed) tasks_.by_threads(1, [&](int64_t) { report().changed = 1; });
      return {};
    }
    tasks_.by_threads(1, [&](int64_t) { report_evidence(); });
    if (tasks_.decide([&] { return findings_.buffer != 0; }) != 0) capture();
    return {true, !wrong, wrong && params_.repair && !params_.lacks_copy && repair()};
  }

  // One thread calls it when all the steps are done.
  TG_STEP void report_coverage(const Outcome& outcome) const {
    const Judgement& judgement = findings_.judgement;
    const bool is_wrong = outcome.faulty && !outcome.non_finite;
    const bool in_doubt = judgement.skipped != 0 || (judgement.suspects > 0 && params_.lacks_copy);
    const bool failed = judgement.failed != 0;
    if (judgement.suspects > 0) report().suspects = judgement.suspects;
    if (!verifies_) report().only_scanned = 1;
    if ((in_doubt && !is_wrong) || failed || params_.verified.size() < params_.batch)
      report().partial = 1;
    if (judgement.suspects > 0 && params_.lacks_copy) report().needed_c = 1;
    if (failed && params_.batch == 1 && !params_.captured) report().failed = 1;
  }

 private:
  // It is written with plain stores, because not every system supports atomics on host memory.
  TG_DEVICE volatile ScanReport& report() const { return *params_.report; }

  TG_STEP void report_evidence() const {
    // The host may still be reading the evidence of an earlier replay.
    if (report().faults_read != params_.state->faults) return;
    const Judgement& judgement = findings_.judgement;
    Evidence& evidence = params_.report->evidence;
    evidence.fault = judgement.fault;
    evidence.inputs = findings_.inputs;
    evidence.classes_in_d = non_finite_classes(judgement.non_finite);
    const volatile HostControl& control = *params_.control;
    if ((control.kinds_to_capture >> static_cast<int>(judgement.fault.kind) & 1) != 0 &&
        advance_from(params_.shared->buffers_taken[kFaultBuffer],
                     control.buffers_freed[kFaultBuffer]))
      findings_.buffer = 1 + kFaultBuffer;
    report().buffer = static_cast<uint8_t>(findings_.buffer);
  }

  TG_DEVICE const TensorView& array(int index) const {
    return index < params_.input_count ? params_.inputs[index].view
                                       : params_.outputs[index - params_.input_count];
  }

  // It keeps the arrays of the faulty member, or none if they do not fit or an input is lost.
  TG_STEP void capture() {
    char* const buffer = params_.capture_buffers + kFaultBuffer * params_.capture_bytes;
    const int arrays = params_.input_count + params_.output_count;
    int64_t bytes = kCaptureHeaderBytes;
    for (int index = 0; index < arrays; ++index) bytes += bytes_in_capture(array(index));
    const bool fits = bytes <= params_.capture_bytes && !params_.lacks_copy;
    const int64_t member = findings_.judgement.fault.at.batch;
    const bool whole = fits && params_.verified.contains(member);
    tasks_.by_threads(1, [&](int64_t) {
      *reinterpret_cast<Excerpt*>(buffer) = {.batches = {member, member + (whole ? 1 : 0)},
                                             .alpha = findings_.alpha,
                                             .beta = findings_.beta};
    });
    char* to = buffer + kCaptureHeaderBytes;
    for (int index = 0; index < arrays && fits; ++index) {
      const TensorView& view = array(index);
      const Scale scale = index < params_.input_count ? params_.inputs[index].scale : Scale::one;
      tasks_.by_threads(view.rows * view.cols, [&](int64_t i) {
        const bool is_read = whole && !value_of(scale, findings_).zero();
        store_number(view.layout.type, to, i,
                     is_read ? element(view, {member, i / view.cols, i % view.cols}) : Number());
      });
      to += bytes_in_capture(view);
    }
  }

  // Returns whether the new outputs pass the check. A NaN that an input has brought in may stay.
  TG_STEP bool repair() {
    if (params_.equation.rows * params_.equation.cols == 1) judge_.sum_input_side();
    Repairer(params_, tasks_).run();
    tasks_.by_threads(1, [&](int64_t) {
      memset(static_cast<void*>(&findings_.judgement), 0, sizeof(Judgement));
    });
    judge_.sum_input_side();
    const auto found = judge_.run();
    return found == Judge<Tasks>::kClean ||
           (found == Judge<Tasks>::kNonFinite &&
            tasks_.decide([&] { return findings_.inputs.all() != 0; }) != 0);
  }

  const Params& params_;
  Findings& findings_;
  bool verifies_;
  Tasks& tasks_;
  Judge<Tasks> judge_;
};

}  // namespace tg::routines
