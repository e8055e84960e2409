// What torchrun, mpirun or Slurm tells a process about its job.
#pragma once

#include <string>

namespace tg {

struct Placement {
  int rank = 0;
  int ranks = 0;  // 0 if no launcher said.
};

Placement launcher_placement();

// The same in every process of one launch, and in no other. Empty if there is no such name.
std::string launcher_run_id();

// What a run's name gets once torchrun has restarted its workers: "-restart2". Empty before that.
std::string restart_suffix();

}  // namespace tg
