// Calls every cuBLAS and cuSOLVER routine that is not a product, in every type.
//
//   gpu_routines_client M N K FORMS
//
// It tries up to FORMS choices of each function's options. For each call it prints a line that ends
// in `right` or `wrong`, as the check for the host judges the result.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "backends/program_library.h"
#include "check/host/routines/routine_check.h"
#include "core/element.h"
#include "diagnose/trial/gpu_routine_caller.h"
#include "diagnose/trial/routine_inputs.h"
#include "diagnose/verdict/survey.h"

namespace tg::diagnose {
namespace {

Status try_step(const Symbol& symbol, const Step& step) {
  const Result<Library> library = library_of(symbol, "");
  TG_TRY(library);
  RoutineCaller arrays(step.routine_call(), nullptr);
  fill_inputs(arrays.call(), nullptr, step.gpu_symbol);
  if (step.routine == Routine::gemmt) make_result_symmetric(arrays.call());
  // A dot product of random signs can be far smaller than the rounding errors of its terms.
  const RoutineCall& call = arrays.call();
  if (is_dot(step.routine)) std::memcpy(call.b.data, call.a.data, call.n * size_of(call.type));
  for (int64_t i = 0; step.routine == Routine::dotu && i < call.n; ++i)
    store(part_type(call.type), call.b.data, 2 * i + 1,
          -load(part_type(call.type), call.a.data, 2 * i + 1));
  auto caller = GpuRoutineCaller::of(*library, symbol, dlsym(RTLD_DEFAULT, symbol.name), arrays);
  TG_TRY(caller);
  const Operation operation = arrays.call();
  const ProgramLibraryPlan plan([] { return Identity(); });
  LaunchContext launch;
  const std::unique_ptr<Check> check =
      create_routine_check({operation, plan, launch, {.must_copy = true}});
  check->before(launch);
  TG_TRY((*caller)->run());
  const Verdict verdict = *check->after({}).verdict;
  std::printf("%s %s\n", to_text(step).c_str(),
              info(verdict.coverage).checked && !verdict.fault ? "right" : "wrong");
  return {};
}

Status try_all(Sizes sizes, size_t forms) {
  for (size_t turn = 0; const Symbol& symbol : kSymbols) {
    if (!symbol.is_gpu_routine()) continue;
    const Sizes own = is_dot(symbol.routine) ? Sizes{4096 + 100 * sizes[0], 1, 1} : sizes;
    for (const Type type : {Type::f32, Type::f64, Type::c64, Type::c128}) {
      const std::vector<Step> steps = gpu_steps_for(symbol, type, own);
      for (size_t i = 0; i < std::min(forms, steps.size()); ++i)
        TG_TRY(try_step(symbol, steps[turn++ % steps.size()]));
    }
  }
  return {};
}

}  // namespace
}  // namespace tg::diagnose

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  // The functions are then found as a linked program finds them.
  for (const char* library : {"libcusolver.so.12", "libcublas.so.13"})
    dlopen(library, RTLD_NOW | RTLD_GLOBAL);
  const auto number = [&](int index) { return tg::parse_integer(argv[index]).value_or(0); };
  const tg::Status status = tg::diagnose::try_all({number(1), number(2), number(3)}, number(4));
  if (!status.ok()) std::fprintf(stderr, "gpu_routines_client: %s\n", status.message().c_str());
  return status.ok() ? 0 : 1;
}
