#include "cli/child.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <csignal>

#include "cli/group_witness.h"
#include "cli/process_tree.h"

namespace tg::cli {
namespace {

constexpr timespec kAtOnce{};

sigset_t set_of(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  return only;
}

// Lets a blocked signal take its usual effect on this process.
void raise_unblocked(int signal) {
  const sigset_t only = set_of(signal);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
}

bool is_assignment(const std::string& word) {
  const auto end = std::ranges::find_if(
      word, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  return end != word.begin() && end != word.end() && *end == '=';
}

// Unlike posix_spawnp(), execvp() gives a script without a #! line to the shell. Returns an errno.
int execute(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  for (const std::string& word : command) {
    char* letters = const_cast<char*>(word.c_str());
    if (arguments.empty() && &word != &command.back() && is_assignment(word)) {
      putenv(letters);
    } else {
      arguments.push_back(letters);
    }
  }
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  return errno;
}

void forward(const siginfo_t& received, pid_t child, const GroupWitness& witness) {
  const int signal = received.si_signo;
  const bool to_group = witness.take(signal);
  // Repeats of a standard signal merge while it is pending. If they have merged in the witness, one
  // that is still pending here would look as if it had been sent to us alone.
  const sigset_t only = set_of(signal);
  while (to_group && signal < SIGRTMIN && sigtimedwait(&only, nullptr, &kAtOnce) == signal)
    witness.take(signal);
  const bool child_has_it = to_group && getpgid(child) == getpgrp();
  if (!child_has_it && received.si_pid != child) {
    if (received.si_code == SI_QUEUE) {
      sigqueue(child, signal, received.si_value);
    } else {
      kill(child, signal);
    }
  }
  // The shell waits for this process to stop.
  if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) raise_unblocked(signal);
}

// Collects all the children that have ended, including adopted orphans. Returns whether `child` was
// among them.
bool reap(pid_t child, ChildExit& ending) {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended != child) continue;
    ending.wait_status = status;
    return true;
  }
  return false;
}

}  // namespace

ChildExit run_child(const std::vector<std::string>& command, const ChildWatch& watch) {
  const auto& [has_failed, tick] = watch;
  sigset_t all;
  sigset_t original;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &original);
  // If SIGCHLD stayed ignored, the kernel would discard the child's status.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  // A shell may have left children to this process, such as the tee of `2> >(tee log)`.
  std::vector<pid_t> not_of_job = has_failed ? descendants_of(getpid()) : std::vector<pid_t>();
  if (has_failed) prctl(PR_SET_CHILD_SUBREAPER, 1);

  // The child waits on this socket until the witness exists, and answers only if exec fails.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return {errno};
  const pid_t child = fork();
  if (child < 0) return {errno};
  ChildExit ending;
  if (child == 0) {
    close(ends[0]);
    if (char start = 0; read(ends[1], &start, 1) != 1) _exit(1);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    const int error = execute(command);
    send(ends[1], &error, sizeof error, MSG_NOSIGNAL);
    _exit(1);
  }
  close(ends[1]);
  const GroupWitness witness(child, ends[0]);
  not_of_job.push_back(witness.pid());
  send(ends[0], "s", 1, MSG_NOSIGNAL);
  recv(ends[0], &ending.start_error, sizeof ending.start_error, 0);
  close(ends[0]);

  constexpr timespec kPollInterval{0, 100'000'000};
  for (bool ended = false; !ended;) {
    siginfo_t received{};
    const int signal = sigtimedwait(&all, &received, has_failed || tick ? &kPollInterval : nullptr);
    if (signal > 0 && signal != SIGCHLD) forward(received, child, witness);
    ended = reap(child, ending);
    if (tick) tick();
    ending.job_failed = has_failed && has_failed();
    if (ending.job_failed) {
      end_descendants(not_of_job);
      break;
    }
  }
  return ending;
}

int exit_like(const ChildExit& ending) {
  // These are the statuses that a shell uses.
  if (ending.start_error != 0) return ending.start_error == ENOENT ? 127 : 126;
  if (WIFEXITED(ending.wait_status)) return WEXITSTATUS(ending.wait_status);
  const int signal = WTERMSIG(ending.wait_status);
  const rlimit no_core{0, 0};  // Our core dump would overwrite the program's.
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  raise_unblocked(signal);
  return 128 + signal;
}

}  // namespace tg::cli
