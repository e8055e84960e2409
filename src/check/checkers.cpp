// The table of checkers.
#include "check/check.h"
#include "check/gpu/bias_gradient_check.h"
#include "check/gpu/routines/routine_check.h"
#include "check/gpu/tensor_check.h"
#include "check/host/product_check.h"
#include "check/host/routines/routine_check.h"
#include "check/host/tensor_check.h"

namespace tg {
namespace {

constexpr Checker kCheckers[] = {
    {OperationKind::product, Memory::host, HostProductCheck::create},
    {OperationKind::product, Memory::device, create_gpu_product_check},
    {OperationKind::routine_call, Memory::host, create_routine_check},
    {OperationKind::routine_call, Memory::device, create_gpu_routine_check},
    {OperationKind::tensor_scan, Memory::host, create_host_tensor_check},
    {OperationKind::tensor_scan, Memory::device, create_gpu_tensor_check},
};

}  // namespace

const Checker* find_checker(const Operation& operation) {
  const Memory memory = operation.memory();
  for (const Checker& checker : kCheckers) {
    if (checker.kind == operation.kind() && checker.memory == memory) return &checker;
  }
  return nullptr;
}

}  // namespace tg
