#include "platform/log.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <functional>
#include <string>

#include "core/text.h"
#include "platform/claims.h"
#include "platform/library.h"
#include "platform/process.h"
#include "platform/stderr_identity.h"

namespace tg {
namespace {

// The runtime may be loaded long after the process has started, so the preload library's record
// comes first.
const StderrIdentity& stderr_at_start() {
  static const StderrIdentity identity = [] {
    void* recorded = address_in_program("truegemm_stderr_at_start_v1");
    return recorded != nullptr ? *reinterpret_cast<const StderrIdentity* (*)()>(recorded)()
                               : StderrIdentity::now();
  }();
  return identity;
}

[[gnu::constructor]] void record_stderr() { stderr_at_start(); }

constexpr std::string_view kClaimPrefix = "message-";

// It is never freed, because a message may come from any thread until the process has ended.
std::atomic<const Claims*> run_claims = nullptr;

std::string claim_on(std::string_view subject) {
  return text("{}{:016x}", kClaimPrefix, std::hash<std::string_view>()(subject));
}

}  // namespace

bool write_all(int descriptor, std::string_view bytes) {
  const CancellationDelay delay;
  const MuteWriteSignals muted;
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(static_cast<size_t>(written));
  }
  return true;
}

void write_to_stderr(std::string_view bytes) {
  if (stderr_at_start().is_current()) write_all(STDERR_FILENO, bytes);
}

void say(std::string_view message) {
  constexpr std::string_view kPrefix = "truegemm: ";
  std::string lines(kPrefix);
  for (const char c : message) {
    lines += c;
    if (c == '\n') lines.append(kPrefix.size(), ' ');
  }
  write_to_stderr(lines + '\n');
}

void say_once(std::string_view message) {
  // The hashes of the messages so far. There is no lock, because a fork could leave one held. Once
  // the table is full, new messages are dropped.
  static std::array<std::atomic<size_t>, 64> said;
  const size_t hash = std::hash<std::string_view>()(message) | 1;
  for (std::atomic<size_t>& entry : said) {
    size_t found = 0;
    if (entry.compare_exchange_strong(found, hash))
      return say_within({"note", 20}, message, message);
    if (found == hash) return;
  }
}

void say_within(const MessageQuota& quota, std::string_view message, std::string_view subject) {
  const Claims* const claims = run_claims;
  if (claims == nullptr) return say(message);
  // A message that would be dropped must not keep another process from writing it.
  if (!stderr_at_start().is_current()) return;
  const std::string name = text("{}{}", kClaimPrefix, quota.name);
  if (claims->is_taken(text("{}-{}", name, quota.most - 1))) return;
  if (!subject.empty() && !claims->take(claim_on(subject))) return;
  const std::optional<int64_t> number = claims->take_one_of(name, quota.most);
  if (!number) return;
  say(text(
      "{}{}", message,
      *number + 1 == quota.most ? "\nThis run will print no more messages of this kind." : ""));
}

void count_messages_in(const std::string& run_folder) {
  // The child of a fork stays in its parent's run.
  if (run_claims == nullptr) run_claims = new Claims(run_folder);
}

bool was_said_in(const std::string& run_folder, std::string_view subject) {
  return Claims(run_folder).is_taken(claim_on(subject));
}

void forget_messages_in(const std::string& run_folder) {
  Claims(run_folder).give_back_all(kClaimPrefix);
}

}  // namespace tg
