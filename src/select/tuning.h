// Joins the tuner and its file to the rules of choose.h.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "core/settings.h"
#include "select/choose.h"
#include "select/tuner.h"
#include "select/tuning_file.h"

namespace tg {

// A plan that runs the program's own library on other operands, so that it can be timed.
using StandIn = std::function<Prepared(const Problem&, const Limits&)>;

struct Question {
  const Problem& problem;
  const Limits& limits;
  const StandIn* native = nullptr;  // For an intercepted call.
  bool may_measure = true;          // Not while a graph is captured.
};

// With no plan, it stands for the program's library.
Candidate candidate_of(const Choice& choice);

// Where a problem goes, in a sentence. A null plan is the program's library.
std::string explanation(const Problem& problem, const Plan* plan, const std::string& why);

class Tuning {
 public:
  enum class Mode { off, use, tune };
  struct Controls {
    Mode mode = Mode::use;
    std::string path;
    TuningBudget budget;
  };

  explicit Tuning(const Settings& settings);

  Controls controls();
  void set_controls(const Controls& controls);
  bool measures() const { return mode_ == Mode::tune; }

  // What to run in place of `untuned`: a saved result, or in `tune` mode a new one, or else itself.
  Candidate improve(const Question& question, const Candidate& untuned);

  // The best backend for a caller who has no library of their own.
  Result<Choice> choose_for(const Question& question);

  // Measures even if there is a result, and saves what it finds.
  Result<TuningEntry> measure(const Question& question, const Candidate& untuned);

  // It gave a wrong result, and is not chosen for this problem again.
  void bar(const TuningKey& key, const Candidate& candidate);

 private:
  struct Locked {
    std::unique_lock<std::recursive_mutex> lock;
    TuningFile& file;

    TuningFile* operator->() const { return &file; }
  };

  // None if there is nothing to change.
  std::optional<Candidate> consult(const Question& question, const Candidate& untuned);
  // The file is read at its first use.
  Locked locked();
  Result<measure::Machine*> machine_for(const Limits& limits, Memory memory);
  std::vector<Candidate> candidates(const Question& question, const Candidate& untuned);
  std::optional<Candidate> follow(const TuningEntry& entry, const Question& question);

  bool explains_;
  std::atomic<Mode> mode_;
  std::string path_;
  TuningBudget budget_;
  std::recursive_mutex mutex_;
  std::optional<TuningFile> file_;
  std::map<const Gpu*, std::unique_ptr<measure::Machine>> machines_;
};

}  // namespace tg
