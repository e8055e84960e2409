#include "core/operation.h"

#include "core/text.h"

namespace tg {
namespace {

constexpr Operands kNoOperands;

// Products.

Compute compute_of(const Gemm& gemm) { return gemm.problem.compute; }
double flops_of(const Gemm& gemm) { return gemm.problem.flops(); }
double bytes_of(const Gemm& gemm) { return gemm.problem.bytes(); }
Memory memory_of(const Gemm& gemm) { return gemm.problem.memory; }
bool is_empty(const Gemm& gemm) { return gemm.problem.empty(); }
const Operands& operands_of(const Gemm& gemm) { return gemm.operands; }

TensorViews tensors_of(const Gemm& gemm) {
  const auto& [p, operands] = gemm;
  return {{{"A", p.a, operands.a, p.m, p.k},
           {"B", p.b, operands.b, p.k, p.n},
           {"C", p.c, operands.c, p.m, p.n, operands.beta.may_be_nonzero()},
           {"D", p.d, operands.d, p.m, p.n}}};
}

// Calls of other routines.

Compute compute_of(const RoutineCall& call) {
  if (part_type(call.type) == Type::f64) return Compute::f64;
  return call.allows_tf32 ? Compute::tf32 : Compute::f32;
}

double flops_of(const RoutineCall& call) { return call.flops(); }

double bytes_of(const RoutineCall& call) {
  double bytes = 0;
  for (const CallArray& input : call.inputs()) {
    const TensorView& view = input.view;
    const double share = (input.overwritten ? 2 : 1) * (view.layout.fill == Fill::full ? 1 : 0.5);
    bytes += share * static_cast<double>(view.rows * view.cols) * size_of(view.layout.type);
  }
  return bytes * static_cast<double>(call.batch);
}

Memory memory_of(const RoutineCall& call) { return call.memory; }
bool is_empty(const RoutineCall& call) { return call.empty(); }

// Its only plan is the program's library, which has the original arguments.
const Operands& operands_of(const RoutineCall& /*call*/) { return kNoOperands; }

TensorViews tensors_of(const RoutineCall& call) {
  return {{call.input(&RoutineCall::a),
           call.input(&RoutineCall::b),
           call.input(&RoutineCall::c),
           {.layout = {call.type}}}};
}

// Tensor scans.

ShapeKey key_of(const TensorScan& scan) {
  return {{scan.elements(), 1, 0}, 1, scan.type, OperationKind::tensor_scan, 0, scan.memory};
}

Compute compute_of(const TensorScan& /*scan*/) { return Compute::f32; }

double flops_of(const TensorScan& /*scan*/) { return 0; }
double bytes_of(const TensorScan& scan) {
  return static_cast<double>(scan.elements()) * size_of(scan.type);
}
Memory memory_of(const TensorScan& scan) { return scan.memory; }
bool is_empty(const TensorScan& scan) { return scan.line_length == 0; }

// A scan computes nothing, so its plan needs no operands.
const Operands& operands_of(const TensorScan& /*scan*/) { return kNoOperands; }

TensorViews tensors_of(const TensorScan& /*scan*/) { return {}; }

}  // namespace

ShapeKey key_of(const RoutineCall& call) {
  const int given = ShapeKey::option_bits(call.side == 'R', call.triangle == 'U', call.transposes(),
                                          call.diagonal == 'U');
  const int lacking =
      ShapeKey::option_bits(call.side == 0, call.triangle == 0, call.op == 0, call.diagonal == 0);
  return {call.sizes(),
          static_cast<int32_t>(call.batch),
          call.type,
          OperationKind::routine_call,
          static_cast<uint8_t>(given | lacking << 4),
          call.memory};
}

std::string OperationShape::text() const {
  if (kind == OperationKind::routine_call && sizes[2] == 0)
    return tg::text("{}x{}{}", rows(), cols(), batch != 1 ? tg::text(" (batch of {})", batch) : "");
  return shape_text(sizes[0], sizes[1], sizes[2], batch);
}

ShapeKey Operation::key() const {
  return std::visit([](const auto& each) { return key_of(each); }, description_);
}

OperationShape Operation::shape() const {
  OperationShape shape = key().shape();
  // The key keeps only 32 bits of the batch.
  if (const Gemm* gemm = product()) shape.batch = gemm->problem.batch;
  return shape;
}

Memory Operation::memory() const {
  return std::visit([](const auto& each) { return memory_of(each); }, description_);
}

bool Operation::empty() const {
  return std::visit([](const auto& each) { return is_empty(each); }, description_);
}

Compute Operation::compute() const {
  return std::visit([](const auto& each) { return compute_of(each); }, description_);
}

double Operation::flops() const {
  return std::visit([](const auto& each) { return flops_of(each); }, description_);
}

double Operation::bytes() const {
  return std::visit([](const auto& each) { return bytes_of(each); }, description_);
}

const Operands& Operation::operands() const {
  return std::visit([](const auto& each) -> const Operands& { return operands_of(each); },
                    description_);
}

TensorViews Operation::tensors() const {
  return std::visit([](const auto& each) { return tensors_of(each); }, description_);
}

}  // namespace tg
