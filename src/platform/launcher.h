// What a launcher, such as torchrun, mpirun or Slurm, tells a process about its job.
#pragma once

#include <string>

namespace tg {

struct Placement {
  int rank = 0;
  int ranks = 0;  // The number of ranks in the job, or 0 if no launcher gave it.
};

Placement launcher_placement();

// Returns a name that all the processes of one launch share. A later launch may have it too. It is
// empty if the launcher provides nothing to make one from.
std::string launcher_run_id();

// Returns how often torchrun has restarted its workers because one on this host failed.
int elastic_restarts();
// Returns a name that one of torchrun's workers shares with its restarts, or else an empty one.
std::string elastic_worker();

// Returns a short hash that is the same on every host and in every release.
std::string stable_digest(std::string_view words);

}  // namespace tg
