// Messages for the person who runs the program.
#pragma once

#include <string>
#include <string_view>

namespace tg {

// Writes "truegemm: <message>" to stderr in one piece, with later lines indented.
void say(std::string_view message);

// Does the same, unless this process or another of its run has already written that message.
void say_once(std::string_view message);

// A message that every process of a run may write, and how many of them do.
struct MessageQuota {
  std::string_view name;
  int64_t most;
};
// If a `subject` is given, it also writes nothing if the run already has a message on that.
void say_within(const MessageQuota& quota, std::string_view message, std::string_view subject = {});

// Makes the two functions above count the messages of all the processes that log to this folder.
void count_messages_in(const std::string& run_folder);
bool was_said_in(const std::string& run_folder, std::string_view subject);
void forget_messages_in(const std::string& run_folder);

// Writes to descriptor 2, unless that is no longer the stderr that the process started with.
void write_to_stderr(std::string_view bytes);

// Writes all of `bytes`, or returns false with errno set. It never raises SIGPIPE or SIGXFSZ.
bool write_all(int descriptor, std::string_view bytes);

}  // namespace tg
