#include "diagnose/files/capture_file.h"

#include <algorithm>
#include <bit>

#include "core/formula.h"
#include "diagnose/files/input.h"
#include "diagnose/files/json_input.h"
#include "diagnose/files/safetensors.h"
#include "intercept/gpu_routine_reader.h"
#include "platform/cuda/cublas_abi.h"
#include "record/capture.h"
#include "record/json.h"

namespace tg::diagnose {
namespace {

int64_t size_in(const JsonInput& json) {
  const int64_t size = integer_in(json);
  require(size >= 0 && size <= kLargestSize, "a size is negative or too large");
  return size;
}

Range range_in(const JsonInput& json, int64_t size) {
  const Range range{size_in(json.at(0)), size_in(json.at(1))};
  require(range.size() >= 0 && range.end <= size, "a kept range lies outside the call");
  return range;
}

Operand operand_in(const JsonInput& json) {
  const Operand operand{static_cast<Type>(index_in(kTypes, json.at("type"), &TypeInfo::name)),
                        integer_in(json.at("row_stride")),
                        integer_in(json.at("column_stride")),
                        integer_in(json.at("batch_stride")),
                        static_cast<int>(std::bit_floor<uint64_t>(
                            clamped<int64_t>(size_in(json.at("alignment")), 1, 256))),
                        json.at("pointer_array").get<bool>(),
                        json.at("conjugate").get<bool>(),
                        static_cast<Fill>(index_in(kFillNames, json.at("stored"))),
                        json.at("hermitian").get<bool>()};
  require(operand.present(), "a layout has no type");
  return operand;
}

// Throws unless the problem meets the preconditions of the backends and the reference.
void require_valid_problem(const Problem& p) {
  require(p.a.present() && p.b.present() && p.d.present(), "A, B or D has no layout");
  require(p.all_real_or_all_complex(), "it mixes real and complex matrices");
  const bool integer = p.a.type == Type::i8 && p.b.type == Type::i8;
  require(integer || !(is_integer(p.a.type) || is_integer(p.b.type) || is_integer(p.d.type) ||
                       p.compute == Compute::i32),
          "an integer product needs both A and B in i8");
  require(
      p.a.fill == Fill::full && p.b.fill == Fill::full && (p.d.fill == Fill::full || p.m == p.n),
      "only a square D can be a triangle");
  require(p.bias.row_stride == 0 || p.bias.col_stride == 0, "its bias is not a vector");
  require(p.scale_a.type == Type::f32 || !p.scale_a.present(), "A's scale is not f32");
  require(p.scale_b.type == Type::f32 || !p.scale_b.present(), "B's scale is not f32");
  require(p.scale_a.col_stride == 0 && p.scale_b.row_stride == 0, "a scale runs the wrong way");
}

Problem problem_in(const JsonInput& call) {
  Problem p{size_in(call.at("m")), size_in(call.at("n")), size_in(call.at("k")),
            size_in(call.at("batch"))};
  p.memory = static_cast<Memory>(index_in(std::array{"host", "device"}, call.at("memory")));
  p.activation = static_cast<Activation>(index_in(kActivationNames, call.at("activation")));
  p.compute = static_cast<Compute>(index_in(kComputeNames, call.at("compute")));
  p.narrow_reduction = call.at("narrow_reduction").get<bool>();
  p.grouped = static_cast<Axis>(index_in(kAxisNames, call.at("grouped")));
  const JsonInput& layouts = call.at("layouts");
  for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
    if (layouts.contains(kTensorNames[tensor]))
      p.*kOperandOf[tensor] = operand_in(layouts.at(kTensorNames[tensor]));
  }
  if (!p.c.present()) p.c = p.d;
  require_valid_problem(p);
  p.scalar_type = cublas::scalar_type_of(p);
  return p;
}

void read_call(const JsonInput& call, LoadedCapture& captured) {
  captured.called = problem_in(call);
  const Problem& called = captured.called;
  const Range batches = range_in(call.at("batches"), called.batch);
  const Range rows = range_in(call.at("rows"), called.m);
  const Range cols = range_in(call.at("columns"), called.n);
  captured.first = {batches.begin, rows.begin, cols.begin};

  ProductSpec& spec = captured.kept.spec;
  spec = {called, number_in(call.at("alpha")), number_in(call.at("beta")),
          static_cast<float>(real_in(call.at("output_scale")))};
  Problem& p = spec.problem;
  p.m = rows.size();
  p.n = cols.size();
  p.k = range_in(call.at("terms"), called.k).size();
  p.batch = batches.size();
  p.grouped = Axis::none;
  p.extras.scale_d = spec.output_scale != 1;
  require(!p.empty(), "it kept nothing of D");
  for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
    Operand& operand = p.*kOperandOf[tensor];
    if (!operand.present()) continue;
    const auto [height, width] = matrix_size_of(p, tensor);
    const Result<int64_t> bytes = bytes_needed({p.batch, height, width}, size_of(operand.type));
    require(bytes.ok(), "a tensor is too large");
    if (tensor <= Excerpt::kD) {
      operand = matrix(operand.type, std::max<int64_t>(width, 1), true, height * width);
    } else {
      operand = {operand.type, operand.row_stride != 0 ? 1 : 0, operand.col_stride != 0 ? 1 : 0,
                 height * width};
    }
  }
  // If D is a triangle, the capture holds its mirror image in the other half, which need not be
  // judged.
  if (captured.whole()) {
    p.d.fill = called.d.fill;
    p.d.hermitian = called.d.hermitian && called.d.fill != Fill::full;
  }
}

Status read_tensor(const Safetensors& file, int tensor, LoadedCapture& captured) {
  const ProductSpec& spec = captured.kept.spec;
  const Problem& p = spec.problem;
  const Type type = (p.*kOperandOf[tensor]).type;
  const std::string name = kTensorNames[tensor];
  const bool unread = tensor <= Excerpt::kB && (spec.alpha.zero() || p.k == 0);
  if (type == Type::none || unread || (tensor == Excerpt::kC && !file.tensors.contains(name)))
    return {};
  Result<Array> array = file.array(name);
  TG_TRY(array);
  const auto [rows, cols] = matrix_size_of(p, tensor);
  Shape shape = {rows, cols};
  if (captured.called.batch > 1) shape.insert(shape.begin(), p.batch);
  TG_TRY(require_shape(name, *array, shape, type));
  captured.kept.tensors[tensor] = std::move(array->bytes);
  return {};
}

void read_routine(const JsonInput& call, LoadedCapture& captured) {
  captured.routine = {routine_call_in(call)};
  if (call.at("memory") == "host") return;
  const Symbol* const symbol = gpu_routine_named(captured.finding.routine);
  require(symbol != nullptr && symbol->routine == captured.routine->call.routine,
          "no function of cuBLAS or cuSOLVER has the finding's name");
  captured.called.memory = Memory::device;
}

void read_environment(const JsonInput& json, LoadedCapture& captured) {
  captured.cpu = printable(json.at("cpu").get<std::string>());
  json.at("libraries").get_to(captured.libraries);
  json.at("variables").get_to(captured.variables);
}

}  // namespace

bool LoadedCapture::whole() const {
  if (routine) return !routine->inputs.empty();
  const Problem& p = kept.spec.problem;
  return p.m == called.m && p.n == called.n && p.k == called.k && p.batch == called.batch;
}

Number LoadedCapture::value(int tensor, const Position& at) const {
  if (kept.tensors[tensor].empty()) return {};
  const Problem& p = kept.spec.problem;
  const auto [rows, cols] = matrix_size_of(p, tensor);
  const auto wrapped = [](int64_t index, int64_t size) {
    return index >= 0 && index < size ? index : (index % size + size) % size;
  };
  return number_at(p.*kOperandOf[tensor], kept.tensors[tensor].data(),
                   {wrapped(at.batch - first.batch, p.batch),
                    wrapped(at.row - (tensor == Excerpt::kB ? 0 : first.row), rows),
                    wrapped(at.col - (tensor == Excerpt::kA ? 0 : first.col), cols)});
}

Result<LoadedCapture> parse_capture(std::string_view bytes) {
  Result<Safetensors> file = Safetensors::parse(bytes);
  TG_TRY(file);
  std::map<std::string, std::string>& metadata = file->metadata;
  if (!metadata.contains("truegemm") || !metadata.contains("call"))
    return invalid("it is a safetensors file, but not a capture; `truegemm compare` judges arrays");
  const std::optional<int64_t> format = parse_integer(metadata["format"]);
  if (format < kProductCaptureFormat || format > kOperatorCaptureFormat) {
    return unsupported("it has format {}, and this truegemm reads formats {} to {}",
                       printable(metadata["format"].substr(0, 20)), kProductCaptureFormat,
                       kOperatorCaptureFormat);
  }
  LoadedCapture captured;
  const Result<Finding> finding = parse_finding(metadata["finding"]);
  if (!finding.ok()) return damaged("finding", std::invalid_argument(finding.status().message()));
  captured.finding = *finding;
  if (finding->of_operator.has_value() != (format == kOperatorCaptureFormat))
    return damaged("finding", std::invalid_argument("it does not suit the capture's format"));
  // Only PyTorch could run the operator again, so its tensors are of no use here.
  if (finding->of_operator) return captured;
  for (const auto& [part, read] :
       {std::pair{"call", format == kCaptureFormat ? &read_routine : &read_call},
        {"environment", &read_environment}}) {
    try {
      read(parse_json(metadata[part]), captured);
    } catch (const std::exception& error) {
      return damaged(part, error);
    }
  }
  if (captured.routine) TG_TRY(read_inputs(*file, *captured.routine));
  for (int tensor = 0; tensor < Excerpt::kTensors && !captured.routine; ++tensor)
    TG_TRY(read_tensor(*file, tensor, captured));
  return captured;
}

Result<LoadedCapture> read_capture(const std::string& path) {
  const Result<MappedFile> file = MappedFile::open(path);
  TG_TRY(file);
  Result<LoadedCapture> captured = parse_capture(file->bytes());
  if (!captured.ok()) return failure_in(path, captured.status());
  return captured;
}

}  // namespace tg::diagnose
