// What a capture keeps of each kind of operation.
#include "core/formula.h"
#include "core/routines.h"
#include "record/capture.h"
#include "record/json_value.h"

namespace tg {
namespace {

Json to_json(const Range& range) { return {range.begin, range.end}; }
Json to_json(const Number& value) { return {json_number(value.re), json_number(value.im)}; }

Json to_json(const Operand& operand) {
  return {{"type", info(operand.type).name},
          {"row_stride", operand.row_stride},
          {"column_stride", operand.col_stride},
          {"batch_stride", operand.batch_stride},
          {"alignment", operand.alignment},
          {"pointer_array", operand.indirect},
          {"conjugate", operand.conjugate},
          {"stored", kFillNames[static_cast<size_t>(operand.fill)]},
          {"hermitian", operand.hermitian}};
}

// The fields that say which part of the operation was kept.
Json excerpt_json(const Problem& whole, const Excerpt& excerpt) {
  return {{"whole", excerpt.batches.size() == whole.batch && excerpt.rows.size() == whole.m &&
                        excerpt.cols.size() == whole.n && excerpt.terms.size() == whole.k},
          {"batches", to_json(excerpt.batches)},
          {"rows", to_json(excerpt.rows)},
          {"columns", to_json(excerpt.cols)},
          {"terms", to_json(excerpt.terms)}};
}

CapturedTensor tensor_in_memory(std::string name, const Excerpt::Block& block) {
  return {.name = std::move(name), .block = block, .element = [block](const Position& at) {
            return number_at(block.operand, block.data, at);
          }};
}

Json arguments_json(const RoutineCall& call) {
  Json json = Json::object();
  for_each_parameter(call, [&](const Parameter& parameter) {
    if (parameter.option != nullptr) json[parameter.name] = std::string(1, call.*parameter.option);
    if (parameter.integer != nullptr) json[parameter.name] = call.*parameter.integer;
    if (parameter.scalar != nullptr) json[parameter.name] = to_json(call.*parameter.scalar);
    if (parameter.stride_name != nullptr)
      json[parameter.stride_name] = (call.*parameter.array).stride;
  });
  return json;
}

// `arguments` differs from `saved` only if its scalars were in a GPU's memory.
Capture capture_of_routine(const RoutineCall& saved, const RoutineCall& called,
                           const RoutineCall& arguments, int64_t most_bytes) {
  Capture capture;
  Json layouts = Json::object();
  int64_t bytes = 0;
  bool whole = true;
  const auto add = [&](const TensorView& view, bool is_output) {
    const std::string name = text("{}{}", view.name, is_output ? kOutputSuffix : "");
    const Excerpt::Block block{view.layout, view.data, {0, 1}, {0, view.rows}, {0, view.cols}};
    layouts[name] = {{"type", info(view.layout.type).name}};
    capture.tensors.emplace_back(tensor_in_memory(name, block)).is_output = is_output;
    bytes += block.bytes();
    whole = whole && view.data != nullptr;
  };
  for (const CallArray& input : saved.inputs()) add(input.view, false);
  for (const CallArray& output : called.outputs()) add(output.view, true);
  whole = whole && bytes <= most_bytes;
  if (!whole) capture.tensors.clear();

  Json call = shape_json(Operation(called).shape());
  call.update({{"memory", called.memory == Memory::host ? "host" : "device"},
               {"routine", info(called.routine).name},
               {"type", info(called.type).name},
               {"cblas", called.cblas},
               {"row_major", called.row_major},
               {"arguments", arguments_json(arguments)},
               {"layouts", layouts},
               {"whole", whole}});
  capture.call = json_text(call);
  return capture;
}

}  // namespace

Capture capture_of(const Gemm& gemm, const Excerpt& excerpt, const char* tensors) {
  const Problem& p = gemm.problem;
  Capture capture{.format = kProductCaptureFormat, .batched = p.batch > 1};
  Json layouts = Json::object();
  for (int index = 0; index < Excerpt::kTensors; ++index) {
    const Excerpt::Block block = excerpt.block(gemm, index);
    if (block.operand.present()) layouts[kTensorNames[index]] = to_json(block.operand);
    if (block.data == nullptr || excerpt.batches.size() == 0) continue;
    CapturedTensor& tensor =
        capture.tensors.emplace_back(tensor_in_memory(kTensorNames[index], block));
    tensor.is_output = index == Excerpt::kD;
    if (tensors != nullptr) tensor.packed = tensors + excerpt.offset(gemm, index);
  }
  Json call = shape_json(Operation(gemm).shape());
  call.update({{"memory", p.memory == Memory::host ? "host" : "device"},
               {"alpha", to_json(excerpt.alpha)},
               {"beta", to_json(excerpt.beta)},
               {"output_scale", json_number(excerpt.output_scale)},
               {"activation", kActivationNames[static_cast<size_t>(p.activation)]},
               {"compute", kComputeNames[static_cast<size_t>(p.compute)]},
               {"narrow_reduction", p.narrow_reduction},
               {"grouped", kAxisNames[static_cast<size_t>(p.grouped)]},
               {"layouts", layouts}});
  call.update(excerpt_json(p, excerpt));
  capture.call = json_text(call);
  return capture;
}

Capture capture_of(const RoutineCall& call, const Excerpt& excerpt, const char* tensors) {
  RoutineCall arguments = call;
  arguments.alpha = excerpt.alpha;
  arguments.beta = excerpt.beta;
  // The format has no way to say that a solve had no pivots.
  const bool whole =
      excerpt.batches.size() > 0 && (call.routine != Routine::getrs || call.pivots.data != nullptr);
  Capture capture = capture_of_routine(call, call, arguments, whole ? INT64_MAX : 0);
  for (CapturedTensor& tensor : capture.tensors) {
    tensor.packed = tensors;
    tensors += round_up<int64_t>(tensor.block.bytes(), 16);
  }
  return capture;
}

Capture capture_of(const Operation& saved, const Operation& called, const Position& fault,
                   int64_t most_bytes) {
  if (const Gemm* gemm = saved.product())
    return capture_of(*gemm, excerpt_of(*gemm, fault, most_bytes), nullptr);
  if (const RoutineCall* call = saved.routine_call())
    return capture_of_routine(*call, *called.routine_call(), *call, most_bytes);
  return {.format = kProductCaptureFormat};
}

}  // namespace tg
