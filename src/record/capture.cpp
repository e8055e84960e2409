#include "record/capture.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/formula.h"
#include "platform/cpu.h"
#include "platform/file.h"
#include "platform/library.h"
#include "platform/threads.h"
#include "record/json.h"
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

Json call_json(const Capture& capture) {
  const Problem& p = capture.gemm.problem;
  const Excerpt& excerpt = capture.excerpt;
  Json layouts = Json::object();
  for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
    const Operand operand = excerpt.block(capture.gemm, tensor).operand;
    if (operand.present()) layouts[kTensorNames[tensor]] = to_json(operand);
  }
  const bool whole = excerpt.batches.size() == p.batch && excerpt.rows.size() == p.m &&
                     excerpt.cols.size() == p.n && excerpt.terms.size() == p.k;
  return {{"m", p.m},
          {"n", p.n},
          {"k", p.k},
          {"batch", p.batch},
          {"memory", p.memory == Memory::host ? "host" : "device"},
          {"alpha", to_json(excerpt.alpha)},
          {"beta", to_json(excerpt.beta)},
          {"output_scale", json_number(excerpt.output_scale)},
          {"activation", kActivationNames[static_cast<size_t>(p.activation)]},
          {"compute", kComputeNames[static_cast<size_t>(p.compute)]},
          {"narrow_reduction", p.narrow_reduction},
          {"grouped", kAxisNames[static_cast<size_t>(p.grouped)]},
          {"layouts", layouts},
          {"whole", whole},
          {"batches", to_json(excerpt.batches)},
          {"rows", to_json(excerpt.rows)},
          {"columns", to_json(excerpt.cols)},
          {"terms", to_json(excerpt.terms)}};
}

Json environment_json(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> libraries = loaded_libraries();
  std::erase_if(libraries, [](const std::string& path) {
    const std::string name = path.substr(path.rfind('/') + 1);
    return std::ranges::none_of(
        std::array{"blas", "blis", "mkl", "dnnl", "lapack", "omp", "tbb", "libcuda", "torch"},
        [&](const char* word) { return name.find(word) != std::string::npos; });
  });
  return {{"cpu", cpu_name()},
          {"threads", default_thread_count()},
          {"libraries", libraries},
          {"variables", variables}};
}

std::string header_of(const Capture& capture, const Finding& finding,
                      const std::map<std::string, std::string>& variables) {
  // The format allows only strings here.
  Json header = {{"__metadata__",
                  {{"format", text("{}", kCaptureFormat)},
                   {"truegemm", TG_VERSION},
                   {"finding", trimmed(json_line(finding))},
                   {"call", json_text(call_json(capture))},
                   {"environment", json_text(environment_json(variables))}}}};
  int64_t offset = 0;
  for (int tensor = 0; tensor < Excerpt::kTensors; ++tensor) {
    const Excerpt::Block block = capture.excerpt.block(capture.gemm, tensor);
    if (block.data == nullptr) continue;
    std::vector<int64_t> shape = {block.rows.size(), block.cols.size()};
    if (capture.gemm.problem.batch > 1) shape.insert(shape.begin(), block.batches.size());
    if (is_complex(block.operand.type)) shape.push_back(2);
    header[kTensorNames[tensor]] = {{"dtype", kDtypes[static_cast<size_t>(block.operand.type)]},
                                    {"shape", shape},
                                    {"data_offsets", {offset, offset + block.bytes()}}};
    offset += block.bytes();
  }
  std::string bytes = json_text(header);
  bytes.resize(round_up<size_t>(bytes.size(), 8), ' ');
  const uint64_t size = bytes.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + bytes;
}

bool write_from_operand(const Excerpt::Block& block, const Write& write) {
  constexpr int64_t kPiece = 1 << 14;
  std::vector<Number> piece(kPiece);
  for (int64_t first = 0; first < block.elements(); first += kPiece) {
    const int64_t count = std::min(kPiece, block.elements() - first);
    for (int64_t i = 0; i < count; ++i) {
      store_number(block.operand.type, piece.data(), i,
                   number_at(block.operand, block.data, block.position(first + i)));
    }
    if (!write({reinterpret_cast<const char*>(piece.data()),
                static_cast<size_t>(count * size_of(block.operand.type))})) {
      return false;
    }
  }
  return true;
}

}  // namespace

void Capture::keep_output() {
  write_from_operand(excerpt.block(gemm, Excerpt::kD), [this](std::string_view bytes) {
    output += bytes;
    return true;
  });
}

std::map<std::string, std::string> variables_to_capture(const char* const* environment) {
  constexpr std::array kPrefixes = {
      "OMP_",   "GOMP_",        "KMP_",      "OPENBLAS_",   "GOTO_",
      "MKL_",   "BLIS_",        "DNNL_",     "ONEDNN_",     "CUDA_",
      "CUBLAS", "NVIDIA_TF32_", "TRUEGEMM_", "LD_PRELOAD=", "LD_LIBRARY_PATH="};
  std::map<std::string, std::string> variables;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const size_t equals = entry.find('=');
    if (equals != std::string_view::npos &&
        std::ranges::any_of(kPrefixes, [&](const char* start) { return entry.starts_with(start); }))
      variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

Status write_capture(const std::string& path, const Capture& capture, const Finding& finding,
                     const std::map<std::string, std::string>& variables) {
  const std::string header = header_of(capture, finding, variables);
  return replace_file(path, Readers::owner, [&](const Write& write) {
    bool written = write(header);
    for (int tensor = 0; tensor < Excerpt::kTensors && written; ++tensor) {
      const Excerpt::Block block = capture.excerpt.block(capture.gemm, tensor);
      if (capture.tensors != nullptr) {
        written = write({capture.tensors + capture.excerpt.offset(capture.gemm, tensor),
                         static_cast<size_t>(block.bytes())});
      } else {
        const bool kept = tensor == Excerpt::kD && !capture.output.empty();
        written = kept ? write(capture.output) : write_from_operand(block, write);
      }
    }
    return written;
  });
}

}  // namespace tg
