// The part of the C API that judges a product which something else has computed.
#include "check/host/judge.h"
#include "platform/process.h"
#include "platform/threads.h"
#include "runtime/describe.h"
#include "runtime/guarded.h"
#include "runtime/runtime.h"

namespace tg {
namespace {

// These structs' sizes in the version that brought truegemm_verify.
constexpr size_t kProblemSize = 248;
constexpr size_t kArgumentsSize = 176;
constexpr size_t kFindingSize = 584;

std::string message_for(const Fault& fault, const Problem& p) {
  const char* part = fault.imaginary ? "the imaginary part of " : "the real part of ";
  const std::string element = text(
      "{}D[{}, {}] is {:.9g} and should be {:.9g}{}", is_complex(p.d.type) ? part : "",
      fault.at.row, fault.at.col, fault.got, fault.expected,
      is_finite(fault.bound) ? text(", give or take {:.2g}", fault.bound) : "");
  return fault.kind == Kind::wrong_result
             ? text("{}; in all, {}", element, counted(fault.elements, "wrong element"))
             : element + "; it is as if TF32 or 16 bits had been used";
}

truegemm_finding finding_for(const Fault& fault, const Problem& p) {
  truegemm_finding finding = truegemm_default_finding();
  finding.kind = static_cast<truegemm_kind>(fault.kind);
  finding.m = p.m;
  finding.n = p.n;
  finding.k = p.k;
  finding.batch_index = fault.at.batch;
  finding.row = fault.at.row;
  finding.column = fault.at.col;
  message_for(fault, p).copy(finding.message, sizeof finding.message - 1);
  return finding;
}

Result<Gemm> read_product(const truegemm_problem* problem, const truegemm_arguments* arguments) {
  const auto given = read_struct<kProblemSize>(problem, truegemm_default_problem(), "problem");
  TG_TRY(given);
  Result<Problem> p = describe(*given);
  TG_TRY(p);
  const auto data =
      read_struct<kArgumentsSize>(arguments, truegemm_default_arguments(), "arguments");
  TG_TRY(data);
  const Memory computed_in = std::exchange(p->memory, Memory::host);
  Result<Call> call = describe(*p, *data);
  TG_TRY(call);
  if (data->c == data->d && call->gemm.operands.beta.may_be_nonzero())
    return invalid("arguments.c is d; it must be a copy of C from before the product");
  call->gemm.problem.memory = computed_in;
  return call->gemm;
}

}  // namespace
}  // namespace tg

truegemm_status truegemm_verify(const truegemm_problem* problem,
                                const truegemm_arguments* arguments, truegemm_finding* finding,
                                int* found) {
  return tg::guarded([&]() -> tg::Status {
    if (found == nullptr) return tg::invalid("found is NULL");
    *found = 0;
    if (finding == nullptr) return tg::invalid("finding is NULL");
    const size_t size = finding->struct_size;
    if (size < tg::kFindingSize)
      return tg::invalid("finding.struct_size is {}; start from truegemm_default_finding()", size);
    const auto gemm = tg::read_product(problem, arguments);
    TG_TRY(gemm);
    const auto threads = static_cast<int>(tg::Runtime::get().settings().threads);
    // The error model assumes default rounding.
    const tg::Unobserved unobserved;
    const auto fault =
        tg::judge_every_element(*gemm, threads > 0 ? threads : tg::default_thread_count());
    if (!fault) return {};
    truegemm_finding made = tg::finding_for(*fault, gemm->problem);
    made.struct_size = size;
    std::memcpy(finding, &made, std::min(size, sizeof made));
    *found = 1;
    return {};
  });
}
