#include "cli/job_run.h"

#include <filesystem>

#include "core/text.h"
#include "platform/file.h"
#include "platform/process.h"

namespace tg::cli {
namespace {

// A rank that starts this long after all the others have ended belongs to another launch.
constexpr int64_t kLongestDelayNs = 300'000'000'000;
constexpr std::string_view kRunning = "running";

std::string id_of(const std::string& job_name, int number) {
  return number == 1 ? job_name : text("{}-{}", job_name, number);
}

// The ranks of one command may differ in a number, such as that of `--rank 3`.
std::string without_digits(std::string line) {
  std::erase_if(line, [](char c) { return c >= '0' && c <= '9'; });
  return line;
}

// Returns how often torchrun has restarted the run's workers.
int last_attempt(const Claims& claims) {
  int attempt = 0;
  while (claims.is_taken(text("attempt-{}", attempt + 1))) ++attempt;
  return attempt;
}

}  // namespace

JobRun::JobRun(const std::string& out, const std::string& job_name,
               const std::vector<std::string>& command)
    : of_command_("command-" + stable_digest(without_digits(shell_line(command)))),
      of_running_(
          text("{}-{}", kRunning, stable_digest(text("{} {}", host_name(), placement_.rank)))) {
  if (const std::string worker = elastic_worker(); !worker.empty())
    of_worker_ =
        "worker-" + stable_digest(text("{} {} {}", host_name(), worker, shell_line(command)));
  const auto folder = [&](int number) { return text("{}/{}", out, id_of(job_name, number)); };
  std::error_code ignored;
  int last = 0;
  while (std::filesystem::exists(folder(last + 1), ignored)) ++last;
  int number = last;
  while (number > 0 && !rejoin(folder(number))) --number;
  if (number == 0) {
    // A folder that cannot be written grants every claim, which ends this loop.
    do {
      std::filesystem::create_directories(folder(++number), ignored);
    } while (!join(folder(number)));
  }
  id_ = id_of(job_name, number);
}

bool JobRun::take_place(const Claims& claims, int attempt) {
  if (!claims.take(text("rank-{}-{}", placement_.rank, attempt))) return false;
  // A run counts as begun once it has the last of these, so that no rank sees it half described.
  for (const std::string& name : {of_running_, of_command_, of_worker_,
                                  text("ranks-{}", placement_.ranks), std::string("begun")}) {
    if (!name.empty()) claims.take(name);
  }
  claims_ = claims;
  return true;
}

// torchrun counts a restart only on the host where a worker failed. On the other hosts, a restart
// shows in that the worker has already claimed a place in this folder.
bool JobRun::rejoin(const std::string& folder) {
  const Claims claims(folder);
  const bool is_restart = (elastic_restarts() > 0 && claims.is_taken(of_command_)) ||
                          (!of_worker_.empty() && claims.is_taken(of_worker_));
  if (!is_restart) return false;
  for (int attempt = last_attempt(claims); !take_place(claims, attempt);)
    claims.take(text("attempt-{}", ++attempt));
  return true;
}

bool JobRun::join(const std::string& folder) {
  const Claims claims(folder);
  if (claims.is_taken("begun")) {
    if (!claims.is_taken(text("ranks-{}", placement_.ranks))) return false;
    // Ranks that run different programs overlap in time. Those of one program need not.
    const bool is_recent = wall_clock_ns() - claims.changed_ns() < kLongestDelayNs;
    if (!(is_recent && claims.is_taken(of_command_)) && !claims.is_any_taken(kRunning))
      return false;
  }
  return take_place(claims, last_attempt(claims));
}

void JobRun::note_end() const { claims_.give_back(of_running_); }

}  // namespace tg::cli
