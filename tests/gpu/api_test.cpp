#include "support/api.h"

#include <cmath>
#include <thread>

#include "backends/reference/reference.h"
#include "gpu/on_gpu.h"
#include "platform/gpu_scratch.h"

namespace tg::testing {
namespace {

using cuda::driver;
using DeviceApi = OnGpu;

void must_cuda(cuda::Error error) { must(cuda::check(error, "a test's CUDA call")); }

// The device's reference is the oracle of the other GPU tests, so it answers to the host's.
TEST_F(DeviceApi, ReferenceAgreesWithTheHosts) {
  Dice dice(5);
  for (int i = 0; i < 60; ++i) {
    const Type type =
        dice.pick({Type::f64, Type::f32, Type::f16, Type::bf16, Type::e4m3, Type::e5m2});
    Spec spec = dice.vary(Spec::of(type, dice.roll(1, 40), dice.roll(1, 40), dice.roll(1, 40)));
    spec.scale_a = dice.pick({Operand(), per_row(Type::f32)});
    spec.scale_b = dice.pick({Operand(), per_tensor(Type::f32)});
    if (dice.one_in(2)) spec = dice.scatter(spec);
    const auto result_on = [&](measure::Machine& where) {
      Trial trial(where, spec);
      const auto plan = must(reference::prepare(trial.gemm().problem, {.gpu = where.gpu()}));
      return trial.result_of([&] { return plan->run(trial.gemm().operands, {where.stream()}); });
    };
    EXPECT_TRUE(result_on(machine()) == result_on(host())) << spec.describe();
  }
}

TEST_F(DeviceApi, OneCallFormOnTheDefaultBackends) {
  Dice dice(6);
  for (int i = 0; i < 150 && !HasFailure(); ++i) {
    const Type type = dice.pick({Type::f64, Type::f32, Type::f16, Type::bf16});
    // Sums within 256 are exact in bf16, which cuBLASLt may round to before its epilogue.
    Spec spec = dice.vary(Spec::of(type, dice.roll(1, 300), dice.roll(1, 300), dice.roll(0, 24)));
    spec.device_scalars = dice.one_in(3);
    if (dice.one_in(4)) spec = dice.scatter(spec);
    if (thinned_out()) continue;
    Trial trial(machine(), spec);
    const truegemm_problem problem = api_problem(trial.gemm().problem, dice.one_in(2));
    const truegemm_arguments arguments = api_arguments(trial.gemm().operands, machine().stream());
    const truegemm_options options = options_with(TRUEGEMM_CHECKS_VERIFY);
    EXPECT_TRUE(trial.matches_reference(
        [&] { return as_status(truegemm_matmul(&problem, &options, &arguments)); }));
  }
  EXPECT_TRUE(take_findings().empty());
}

class Graph : public OnGpu, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(DynamicTiles, Graph, ::testing::Values(0, 1));

TEST_P(Graph, ACapturedLaunchIsCheckedAtEveryReplay) {
  // Misaligned and deep, so that on Hopper it is a repack, a GEMM and a fix-up.
  Spec spec = Spec::of(Type::bf16, 501, 300, 3001);
  spec.a.aligned = spec.b.aligned = false;
  Trial trial(machine(), spec);
  const auto& [p, operands] = trial.gemm();
  const bool hopper = machine().gpu()->properties().hopper();
  truegemm_options options = options_with(TRUEGEMM_CHECKS_VERIFY, hopper ? "hopper" : nullptr);
  options.dynamic_tiles = GetParam();
  const truegemm::Plan plan(api_problem(p), options);
  const auto workspace = must(machine().allocate(plan.workspace_bytes()));
  truegemm_arguments arguments = api_arguments(operands, machine().stream());
  arguments.workspace = workspace.get();
  arguments.workspace_bytes = plan.workspace_bytes();

  cuda::Graph graph = nullptr;
  cuda::GraphExec replay = nullptr;
  must_cuda(driver().begin_capture(machine().stream(), cuda::kCaptureGlobal));
  plan.launch(arguments);
  must_cuda(driver().end_capture(machine().stream(), &graph));
  must_cuda(driver().instantiate(&replay, graph, 0));
  const auto run = [&] {
    return cuda::check(driver().launch_graph(replay, machine().stream()), "replaying");
  };
  EXPECT_TRUE(trial.matches_reference(run));
  EXPECT_TRUE(trial.matches_reference(run));
  EXPECT_TRUE(take_findings().empty());

  trial.plant(p.b, operands.b, {0, 7, 11}, NAN);
  trial.result_of(run);
  const auto findings = take_findings();
  ASSERT_EQ(findings.size(), 1U);
  EXPECT_EQ(std::tuple(findings[0].kind, findings[0].origin, findings[0].column),
            std::tuple(TRUEGEMM_NAN, TRUEGEMM_ORIGIN_B, 11));
  driver().destroy_graph_exec(replay);
  driver().destroy_graph(graph);
}

TEST_F(DeviceApi, ThreadsShareAPlanOnTheirOwnStreams) {
  Spec spec = Spec::of(Type::f16, 301, 200, 2001);
  spec.a.aligned = false;
  spec.bias = per_row(Type::f16);
  const bool hopper = machine().gpu()->properties().hopper();
  const truegemm::Plan plan(api_problem(Trial(machine(), spec).gemm().problem),
                            options_with(TRUEGEMM_CHECKS_VERIFY, hopper ? "hopper" : nullptr));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (uint64_t seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&plan, spec, seed]() mutable {
      spec.seed = seed;
      const auto own = must(measure::Machine::device());
      Trial trial(*own, spec);
      const auto workspace = must(own->allocate(plan.workspace_bytes()));
      truegemm_arguments arguments = api_arguments(trial.gemm().operands, own->stream());
      arguments.workspace = workspace.get();
      arguments.workspace_bytes = plan.workspace_bytes();
      EXPECT_TRUE(trial.matches_reference([&] {
        for (int i = 0; i < 20; ++i) plan.launch(arguments);
        return Status();
      }));
    });
  }
  threads.clear();
  EXPECT_TRUE(take_findings().empty());
}

// The stream is held for a time, and everything below returns while it is.
TEST_F(DeviceApi, NothingWaitsForABusyStream) {
  Trial trial(machine(), Spec::of(Type::bf16, 64, 64, 64));
  const truegemm::Plan plan(api_problem(trial.gemm().problem),
                            options_with(TRUEGEMM_CHECKS_VERIFY, "reference"));
  const auto scratch = must(GpuScratch::reserve(kMiB));
  const auto other = must(measure::Machine::device());
  must(launch(machine().gpu()->kernel("truegemm_bench_delay"), {}, machine().stream(),
              measure::DelayParams{1'000'000'000}));

  plan.launch(api_arguments(trial.gemm().operands, machine().stream()));
  EXPECT_EQ(truegemm_drain(0), TRUEGEMM_TIMED_OUT);
  EXPECT_NE(GpuScratch::Lease(scratch.get(), machine().stream()).data(), nullptr);
  EXPECT_EQ(GpuScratch::Lease(scratch.get(), other->stream()).data(), nullptr);

  must_cuda(driver().synchronize(machine().stream()));
  EXPECT_NE(GpuScratch::Lease(scratch.get(), other->stream()).data(), nullptr);
  EXPECT_TRUE(take_findings().empty());
}

}  // namespace
}  // namespace tg::testing
