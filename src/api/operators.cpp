// The private entrance through which python/truegemm/_ops reports on PyTorch's operators.
//
// A message is a JSON object with any of these fields:
//   is_active  Whether any operators are followed from now on.
//   follows    Whether this thread's are.
//   weights    The rows and the columns of some layers' weights, by the layers' names.
//   counts     Amounts to add, by the names of their counters.
//   finding    A finding as a run's folder has it. `tensors` then lists those to capture, each with
//              its name, type, shape and address. They are contiguous.
#include "api/guarded.h"
#include "record/json.h"
#include "record/json_value.h"
#include "runtime/followed_operators.h"
#include "runtime/layer_roles.h"
#include "runtime/runtime.h"

namespace tg {
namespace {

Capture capture_in(const Json& tensors) {
  Capture capture{.format = kOperatorCaptureFormat};
  Json layouts = Json::object();
  for (const Json& tensor : tensors) {
    const std::string name = tensor.at("name");
    const auto* const type =
        std::ranges::find(kTypes, tensor.at("type").get<std::string>(), &TypeInfo::name);
    if (type == kTypes.end()) continue;
    int64_t elements = 1;
    for (const int64_t size : tensor.at("shape")) elements *= size;
    CapturedTensor& kept = capture.tensors.emplace_back(CapturedTensor{name});
    kept.block.operand.type = static_cast<Type>(type - kTypes.begin());
    kept.block.batches = kept.block.rows = {0, 1};
    kept.block.cols = {0, elements};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    kept.packed = reinterpret_cast<const char*>(tensor.at("address").get<uintptr_t>());
    kept.block.data = kept.packed;
    layouts[name] = {{"type", type->name}, {"shape", tensor.at("shape")}};
  }
  capture.call = json_text({{"operation", "operator"}, {"layouts", layouts}});
  return capture;
}

Status receive(const Json& message, Runtime& runtime) {
  if (message.contains("is_active")) set_operators_active(message.at("is_active"));
  if (message.contains("follows")) set_thread_followed(message.at("follows"));
  const Json weights = message.value("weights", Json::object());
  for (const auto& [layer, sizes] : weights.items()) note_weight(layer, sizes.at(0), sizes.at(1));
  const Json counts = message.value("counts", Json::object());
  for (size_t i = 0; i < kCounterNames.size(); ++i)
    runtime.counts().add(static_cast<Counter>(i),
                         counts.value(std::string(kCounterNames[i]), uint64_t{0}));
  if (!message.contains("finding")) return {};
  Result<Finding> finding = parse_finding(json_text(message.at("finding")));
  TG_TRY(finding);
  const Capture capture = capture_in(message.at("tensors"));
  runtime.publisher().take_operator_finding(std::move(*finding),
                                            capture.tensors.empty() ? nullptr : &capture);
  return {};
}

}  // namespace
}  // namespace tg

extern "C" {

// Returns a truegemm_status. It sets *settings to JSON that holds those which the caller needs.
[[gnu::visibility("default")]] int truegemm_operators_v1(const char* message,
                                                         const char** settings) {
  return tg::guarded([&] {
    tg::Runtime& runtime = tg::Runtime::get();
    const tg::Settings& own = runtime.settings();
    static const std::string& json = *new std::string(
        tg::json_text({{"checks", !own.no_check},
                       {"budget", 1e-6 * static_cast<double>(own.budget.parts_per_million)},
                       {"capture_bytes", own.capture_mb * tg::kMiB}}));
    *settings = json.c_str();
    return tg::receive(tg::Json::parse(message), runtime);
  });
}

// Between a call with 1 and one with 0, this thread's products are our own, and go uncounted.
[[gnu::visibility("default")]] void truegemm_own_products_v1(int are_own) {
  tg::Runtime::set_own_products(are_own != 0);
}
}
