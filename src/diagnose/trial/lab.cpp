#include "diagnose/trial/lab.h"

#include <sched.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "diagnose/trial/child.h"

namespace tg::diagnose {

// Follows one process, and books its notes to the experiments.
class Lab::Listener {
 public:
  Listener(Lab& lab, Child& child, std::span<Experiment* const> experiments, Facts& facts)
      : lab_(lab), child_(child), experiments_(experiments), facts_(facts), id_(++lab.processes_) {}

  // Returns how many steps were begun.
  size_t listen() {
    Note note;
    std::string words;
    Child::Heard heard = Child::Heard::all;
    while ((heard = next(note, words)) == Child::Heard::all && take(note, words)) continue;
    if (heard != Child::Heard::all) take_end(heard == Child::Heard::silence);
    close_visit();
    // A race gives another wrong output each time.
    std::erase_if(lab_.judged_, [](const auto& entry) { return entry.second.bad(); });
    return begun_;
  }

 private:
  double patience() const {
    const double gigaflops =
        current_ != nullptr ? 1e-9 * current_->step.recipe.problem.flops() * current_->step.callers
                            : 0;
    return calling_ ? lab_.timeout_ + gigaflops : std::max(lab_.timeout_, 60.0) + 5 * gigaflops;
  }

  Child::Heard next(Note& note, std::string& words) {
    words.clear();
    const Child::Heard heard = child_.read(words, sizeof note, patience());
    if (heard != Child::Heard::all) return heard;
    std::memcpy(&note, words.data(), sizeof note);
    words.clear();
    return child_.read(words, note.text_size, patience());
  }

  // Returns whether more is to come.
  bool take(const Note& note, const std::string& words) {
    calling_ = note.kind == Note::calling;
    of_control_ = note.of_control;
    if (note.kind == Note::fact) take_fact(words);
    if (note.kind == Note::skipped) skip(printable(words));
    if (note.kind == Note::error && current_ != nullptr) fail(&Score::crashes, words);
    if (note.kind == Note::result && current_ != nullptr) take_result(note);
    if (note.kind == Note::step && begun_ < experiments_.size()) {
      close_visit();
      current_ = experiments_[begun_++];
    }
    return note.kind != Note::done && note.kind != Note::error;
  }

  void take_fact(const std::string& words) {
    const std::string name = words.substr(0, words.find(' '));
    const std::string value = words.substr(std::min(name.size() + 1, words.size()));
    if (name == "runtime") return facts_.runtimes.push_back(value);
    facts_.named[name] = value;
  }

  void take_result(const Note& note) {
    constexpr size_t kMostRemembered = 1 << 16;
    if (note.judged) {
      lab_.judged_[note.hash] = note.assessment;
      if (!note.assessment.bad() && lab_.right_.size() < kMostRemembered)
        lab_.right_.push_back(note.hash);
    }
    const Assessment& assessment = lab_.judged_[note.hash];
    book({.outputs = {note.hash},
          .worst = assessment,
          .largest_share = assessment.share(),
          .largest_error = assessment.largest_error,
          .fastest = note.seconds},
         assessment.bad());
  }

  void take_end(bool silent) {
    const int status = child_.end();
    // The kernel ends a process that way when memory runs out, which is nobody's bug.
    const bool killed = !silent && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    const std::string ending =
        silent ? text("no return within {:.3g} s", patience()) : child_.ending_text();
    // Once one call has had all that time, waiting as long for each of the next proves no more.
    if (silent && calling_) lab_.timeout_ = std::min(lab_.timeout_, 2.0);
    if (calling_ && !killed && current_ != nullptr)
      return fail(silent ? &Score::hangs : &Score::crashes, ending);
    skip(text("the trial's process ended outside a call: {}", ending));
  }

  void fail(int64_t Score::*count, const std::string& ending) {
    Score one{.ending = ending};
    one.*count = 1;
    book(one, true);
  }

  void book(Score one, bool bad) {
    one.trials = 1;
    one.processes = {id_};
    if (bad) {
      one.bad_trials = 1;
      one.bad_processes = {id_};
      visit_bad_ = true;
    }
    (of_control_ ? current_->control : current_->subject).add(one);
  }

  void skip(const std::string& why) {
    if (current_ != nullptr) {
      current_->skipped = why;
      return;
    }
    facts_.failure = why;
    for (Experiment* experiment : experiments_) experiment->skipped = why;
  }

  void close_visit() {
    if (current_ != nullptr) {
      ++current_->visits;
      current_->bad_visits += visit_bad_ ? 1 : 0;
      current_->seconds = seconds_now() - visit_start_;
    }
    visit_bad_ = false;
    visit_start_ = seconds_now();
  }

  Lab& lab_;
  Child& child_;
  std::span<Experiment* const> experiments_;
  Facts& facts_;
  int id_;
  size_t begun_ = 0;
  Experiment* current_ = nullptr;
  bool calling_ = false;
  bool of_control_ = false;
  bool visit_bad_ = false;
  double visit_start_ = 0;
};

Facts Lab::run(const Setup& setup, std::span<Experiment* const> experiments, double seconds) {
  const double deadline = seconds_now() + seconds;
  Facts facts;
  do {
    Request request{setup, {}, right_, deadline - seconds_now()};
    for (Experiment* experiment : experiments) {
      request.steps.push_back(experiment->step);
      experiment->threads = setup.threads;
    }
    const Result<std::unique_ptr<Child>> child =
        Child::start({"/proc/self/exe", kTrialCommand}, setup.all_variables(), encode(request));
    if (!child.ok()) {
      facts.failure = child.status().message();
      for (Experiment* experiment : experiments) experiment->skipped = facts.failure;
      break;
    }
    facts.runtimes.clear();
    const size_t begun = Listener(*this, **child, experiments, facts).listen();
    experiments = experiments.subspan(begun > 0 ? begun : experiments.size());
  } while (!experiments.empty() && seconds_now() < deadline);
  return facts;
}

std::vector<int> usable_cores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

std::vector<int> thread_counts(int cores) {
  std::vector<int> counts;
  for (int count = 1; count < std::max(cores, 4); count *= 2) counts.push_back(count);
  if (cores == 3) counts.push_back(cores);
  counts.push_back(std::max(cores, 4));
  return counts;
}

}  // namespace tg::diagnose
