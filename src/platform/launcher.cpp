#include "platform/launcher.h"

#include <algorithm>
#include <cstdlib>

#include "core/text.h"

namespace tg {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Returns the variable's value, or -1 if it is not a non-negative integer.
int count_in(const char* name) {
  const auto number = parse_integer(variable(name));
  return number && *number >= 0 && *number <= INT32_MAX ? static_cast<int>(*number) : -1;
}

// Lightning gives only the rank within the host, and not how many ranks a host has.
std::optional<Placement> lightning_placement() {
  const int local = count_in("LOCAL_RANK");
  const int ranks = count_in("WORLD_SIZE");
  const int node = std::max({count_in("NODE_RANK"), count_in("GROUP_RANK"), 0});
  if (local < 0 || ranks < 1) return std::nullopt;
  const int nodes = std::max({count_in("NNODES"), count_in("NUM_NODES"), count_in("SLURM_NNODES")});
  // By default it starts a process for each GPU that it sees.
  const int gpus = static_cast<int>(split(variable("CUDA_VISIBLE_DEVICES"), ',').size());
  for (const int64_t each : {count_in("LOCAL_WORLD_SIZE"), ranks / std::max(nodes, 1), gpus}) {
    if (local < each && ranks % each == 0 && (node + 1) * each <= ranks)
      return Placement{static_cast<int>(node * each + local), ranks};
  }
  return Placement{local, 0};
}

}  // namespace

// The hash is FNV-1a.
std::string stable_digest(std::string_view words) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : words) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return text("{:012x}", hash >> 16);
}

Placement launcher_placement() {
  // The innermost launcher comes first, because torchrun is often started by srun.
  const std::optional<Placement> of_lightning = lightning_placement();
  if (of_lightning && count_in("RANK") < 0 && count_in("NODE_RANK") >= 0) return *of_lightning;
  for (const auto& [rank, ranks] : {std::pair{"RANK", "WORLD_SIZE"},
                                    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                    {"PMI_RANK", "PMI_SIZE"},
                                    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
                                    {"PMIX_RANK", "PMIX_SIZE"},
                                    {"JOB_COMPLETION_INDEX", "WORLD_SIZE"}}) {
    if (count_in(rank) >= 0) return {count_in(rank), std::max(count_in(ranks), 0)};
  }
  return of_lightning.value_or(Placement());
}

std::string launcher_run_id() {
  if (count_in("OMPI_COMM_WORLD_SIZE") > 1) {
    // Open MPI 4 reuses job numbers, so its random key is included too.
    return "mpi-" + stable_digest(variable("PMIX_NAMESPACE") +
                                  variable("OMPI_MCA_orte_precondition_transports"));
  }
  // A step of one task may be a shell, in which each command is a run of its own.
  if (count_in("SLURM_STEP_NUM_TASKS") > 1 && count_in("SLURM_JOB_ID") >= 0) {
    const int requeues = count_in("SLURM_RESTART_COUNT");
    return text("slurm-{}.{}{}", count_in("SLURM_JOB_ID"), count_in("SLURM_STEP_ID"),
                requeues > 0 ? text("-restart{}", requeues) : "");
  }
  const std::string elastic = variable("TORCHELASTIC_RUN_ID");
  if (!elastic.empty() && elastic != "none") return "torchrun-" + stable_digest(elastic);
  // In an indexed job of Kubernetes, a pod's host name is that of the job and then its index.
  const std::string pod = variable("HOSTNAME");
  const std::string index = text("-{}", count_in("JOB_COMPLETION_INDEX"));
  if (count_in("JOB_COMPLETION_INDEX") < 0 || !pod.ends_with(index)) return "";
  return "job-" + pod.substr(0, pod.size() - index.size());
}

int elastic_restarts() { return std::max(count_in("TORCHELASTIC_RESTART_COUNT"), 0); }

std::string elastic_worker() {
  // The path is FOLDER/attempt_N/LOCAL_RANK/error.json, and each launch makes a new FOLDER.
  const std::string path = variable("TORCHELASTIC_ERROR_FILE");
  const size_t attempt = path.rfind("/attempt_");
  return attempt == std::string::npos ? "" : path.substr(0, attempt + 1) + variable("LOCAL_RANK");
}

}  // namespace tg
