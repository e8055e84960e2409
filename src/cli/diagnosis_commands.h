// The commands that judge a library or a result.
#pragma once

#include <optional>

#include "cli/commands.h"

namespace tg::cli {

// The options that `diagnose` and `doctor` share.
struct TrialOptions {
  std::vector<std::string> libraries;
  std::vector<std::string> pythons;
  std::vector<std::string> beside;
  double seconds = 0;
  double timeout = 20;
  std::string out;
  bool json = false;
};

struct DiagnoseOptions {
  std::string capture = kDefaultOut;  // Or a folder, as `report` takes it.
  TrialOptions trials{.seconds = 60};
};
Outcome diagnose_capture(const DiagnoseOptions& options);

struct DoctorOptions {
  TrialOptions trials{.seconds = 30};
  bool reach = false;
  bool health = false;
  std::string metrics;
  std::vector<std::string> command;  // With --reach, the interpreter to test.
};
Outcome doctor(const DoctorOptions& options);
Outcome reach(const DoctorOptions& options);

// `trial` is the hidden command that `diagnose` and `doctor` run as their child process.
struct NoOptions {};
Outcome trial(const NoOptions& options);

struct CompareOptions {
  std::vector<std::string> files;
  std::string reference;
  std::string type;
  std::string compute;
  double alpha = 1;
  std::optional<double> tolerance;
  bool transpose_a = false;
  bool transpose_b = false;
  bool narrow_reduction = false;
  bool json = false;
};
Outcome compare(const CompareOptions& options);

}  // namespace tg::cli
