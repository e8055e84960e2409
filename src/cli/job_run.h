// Decides which run a command belongs to, when a launcher starts `truegemm run` once for each rank.
//
// The launcher's name for the job is not enough: a Slurm step may run several commands, and
// torchrun's --rdzv-id may be used again. So the runs are NAME, NAME-2 and so on, and each rank
// claims its place in the first one that it has not been part of. That needs no communication, and
// works whatever the order in which the ranks start.
#pragma once

#include <string>
#include <vector>

#include "platform/claims.h"
#include "platform/launcher.h"

namespace tg::cli {

class JobRun {
 public:
  JobRun(const std::string& out, const std::string& job_name,
         const std::vector<std::string>& command);
  JobRun(const JobRun&) = delete;
  JobRun& operator=(const JobRun&) = delete;

  const std::string& id() const { return id_; }
  void note_end() const;

 private:
  bool rejoin(const std::string& folder);
  bool join(const std::string& folder);
  bool take_place(const Claims& claims, int attempt);

  Placement placement_ = launcher_placement();
  // These are the names of claims.
  std::string of_command_;
  std::string of_worker_;
  std::string of_running_;

  std::string id_;
  Claims claims_;
};

}  // namespace tg::cli
