// Puts a finding into words. No text here ends with a newline.
#pragma once

#include <string>
#include <vector>

#include "platform/terminal.h"
#include "record/report.h"

namespace tg {

// The whole text: the description, the advice if the finding begins an incident, and the files.
// `process` is null where there is no need to say which process it was.
std::string finding_text(const Finding& finding, const ProcessId* process, const Style& style = {});

// What happened and where. Its first line is the headline, and the stack follows that.
std::string description_text(const Finding& finding, const ProcessId* process, const Style& style);
std::string headline_text(const Finding& finding, const ProcessId* process, const Style& style);
// For example "train.py:12", or empty if the line is not known.
std::string location_text(const Finding& finding);

// Returns what the user can do about it, as lines that fit the program.
std::vector<std::string> advice_for(const Finding& finding);

// Each line that these return is preceded by a newline.
std::string stack_text(const Finding& finding, const Style& style);
std::string files_text(const Finding& finding, const Style& style);
std::string next_step_text(std::string_view command, const Style& style);

}  // namespace tg
