// What `diagnose`, `doctor` and `compare` print. docs/diagnose.md describes the JSON.
#pragma once

#include "core/finding.h"
#include "diagnose/verdict/comparison.h"
#include "diagnose/verdict/verdict.h"
#include "platform/terminal.h"

namespace tg::diagnose {

inline constexpr int kDiagnosisFormat = 1;

std::string to_text(const Finding& finding, const Conclusion& conclusion, const Style& style = {});
std::string to_text(const DoctorResult& result, const Style& style = {});
std::string to_text(const std::vector<JudgedResult>& results);

std::string to_json(const Conclusion& conclusion);
std::string to_json(const DoctorResult& result);
std::string to_json(const std::vector<JudgedResult>& results);

}  // namespace tg::diagnose
