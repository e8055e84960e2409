#include <algorithm>

#include "bench/type_names.h"
#include "cli/diagnosis_commands.h"
#include "diagnose/files/input.h"
#include "diagnose/output/presentation.h"

namespace tg::cli {
namespace {

namespace d = tg::diagnose;

// With --type, an array in a larger type is converted if that type represents all its values.
Result<std::vector<d::Array>> read_arrays(const std::vector<std::string>& files, size_t inputs,
                                          Type type) {
  std::vector<d::Array> arrays;
  for (const std::string& file : files) {
    const char* default_tensor =
        inputs == 2 && arrays.size() < 2 ? std::array{"A", "B"}[arrays.size()] : "D";
    Result<d::Array> array = d::read_array(file, default_tensor, type);
    TG_TRY(array);
    if (size_of(type) < size_of(array->type) && type != Type::none) {
      Result<d::Array> narrow = narrowed(*array, type);
      if (narrow.ok()) array = std::move(narrow);
    }
    arrays.push_back(std::move(*array));
  }
  if (type != Type::none && std::ranges::count(arrays, type, &d::Array::type) == 0)
    return invalid("--type is {0}, but no array holds only values of {0}", info(type).name);
  return arrays;
}

Result<std::vector<d::JudgedResult>> judge(const std::vector<d::Array>& arrays,
                                           const CompareOptions& options) {
  if (options.reference.empty()) {
    d::ProductOptions product{options.transpose_a, options.transpose_b, options.alpha, std::nullopt,
                              options.narrow_reduction};
    const auto* compute = std::ranges::find(kComputeNames, options.compute);
    if (compute != kComputeNames.end()) {
      product.compute = static_cast<Compute>(compute - kComputeNames.begin());
    } else if (!options.compute.empty()) {
      return invalid("--compute takes one of: {}",
                     shell_line({kComputeNames.begin(), kComputeNames.end()}));
    }
    return judge_products(arrays[0], arrays[1], std::span(arrays).subspan(2), product);
  }
  std::vector<d::JudgedResult> all;
  for (const d::Array& result : std::span(arrays).subspan(1)) {
    const Result<d::JudgedResult> judged = judge_against(arrays[0], result, options.tolerance);
    TG_TRY(judged);
    all.push_back(*judged);
  }
  return all;
}

}  // namespace

Outcome compare(const CompareOptions& options) {
  std::vector<std::string> files = options.files;
  if (!options.reference.empty()) files.insert(files.begin(), options.reference);
  const size_t inputs = options.reference.empty() ? 2 : 1;
  if (files.size() <= inputs || files.size() > inputs + 2) {
    return invalid(
        "usage: truegemm compare A B RESULT [RESULT], or compare --reference REFERENCE RESULT "
        "[RESULT]");
  }
  const Result<Type> type =
      options.type.empty() ? Type::none : bench::type_named("--type", options.type);
  TG_TRY(type);
  const Result<std::vector<d::Array>> arrays = read_arrays(files, inputs, *type);
  TG_TRY(arrays);
  Result<std::vector<d::JudgedResult>> results = judge(*arrays, options);
  TG_TRY(results);
  for (size_t i = 0; i < results->size(); ++i) (*results)[i].name = files[inputs + i];
  print(options.json ? to_json(*results) : to_text(*results));
  const bool any_wrong =
      std::ranges::any_of(*results, [](const auto& each) { return each.assessment.bad(); });
  return any_wrong ? 1 : 0;
}

}  // namespace tg::cli
