#include <cmath>

#include "check/gpu/product_check.h"
#include "gpu/on_gpu.h"
#include "select/choose.h"
#include "support/tensor_view.h"

namespace tg::testing {
namespace {

class Scan : public OnGpu {
 protected:
  static inline double last_largest = 0;

  // Runs the trial in a backend with the scan around it. `then` may corrupt D between the product
  // and the scan.
  static std::optional<Fault> scan(
      Trial& trial, const char* backend, const std::function<void()>& then = [] {},
      StreamK stream_k = StreamK::automatic) {
    const Gemm& gemm = trial.gemm();
    Limits given = limits();
    given.stream_k = stream_k;
    const auto plan = must(choose(gemm.problem, given, backend)).plan;
    const auto workspace = must(machine().allocate(plan->workspace_bytes()));
    Stream stream = machine().stream();
    GpuProductCheck check(pool(), pool().acquire(stream).value(), gemm, *plan,
                          {stream, workspace.get(), plan->workspace_bytes()},
                          {.level = CheckLevel::scan});
    const GpuCheckPool::Slot& slot = check.slot();
    trial.result_of([&] {
      must(check.enqueue_before());
      must(plan->run(gemm.operands, check.launch()));
      then();
      return check.enqueue_after();
    });
    const GpuCheckPool::Progress progress = pool().progress(slot);
    EXPECT_EQ(progress.scans, 1U);
    last_largest = progress.largest.d;
    const auto fault = progress.faults > 0 ? std::optional(pool().fault(slot)) : std::nullopt;
    pool().release(slot);
    return fault;
  }

  static std::vector<const char*> backends_here() {
    if (machine().gpu()->properties().has.warpgroup_mma) return {"reference", "hopper"};
    return {"reference"};
  }
};

// The padding is all NaN, so a clean result also shows that none of it is read.
TEST_F(Scan, FindsOneElementAnywhereInAnyLayout) {
  check_property({.seed = 4, .cases = thinned(300)}, [&](Random& random) {
    const Type type = random.pick({Type::f64, Type::f32, Type::f16, Type::bf16, Type::e4m3,
                                   Type::e5m2, Type::c64, Type::c128});
    Spec spec = with_any_layout(random, Spec::of(type, random.between(1, random.pick({9, 5000})),
                                                 random.between(1, 30), 3));
    spec.beta = 0;
    spec.bias = {};
    Trial trial(machine(), spec);
    EXPECT_FALSE(scan(trial, "reference"));

    const Position at = any_position_in(random, spec);
    const double value = random.pick({NAN, INFINITY, -INFINITY});
    const auto fault = scan(trial, "reference", [&] {
      trial.plant(trial.gemm().problem.d, trial.gemm().operands.d, at, value);
    });
    ASSERT_TRUE(fault);
    EXPECT_EQ(fault->kind, Kind::wrong_result);
    EXPECT_EQ(std::tuple(fault->at.batch, fault->at.row, fault->at.col, fault->elements),
              std::tuple(at.batch, at.row, at.col, 1));
  });
}

TEST_F(Scan, FindsOneNanInAnyViewOfATensorAndReadsNothingElse) {
  const auto finds_nan = [](const TensorScan& tensor) {
    const GpuCheckPool::Slot slot = pool().acquire_for_tensor(machine().stream()).value();
    must(pool().scan_tensor(slot, tensor, machine().stream()));
    must(machine().gpu()->synchronize(machine().stream(), "scanning"));
    const GpuCheckPool::Progress progress = pool().progress(slot);
    EXPECT_EQ(progress.scans, 1U);
    const bool found = progress.faults == 1 && pool().fault(slot).kind == Kind::nan;
    pool().release(slot);
    return found;
  };
  check_property({.seed = 71, .cases = thinned(500)}, [&](Random& random) {
    StridedTensor tensor(random);
    ASSERT_FALSE(finds_nan(tensor.on(machine())));
    tensor.plant_nan(random);
    ASSERT_TRUE(finds_nan(tensor.on(machine())));
  });
}

TEST_F(Scan, NamesTheOperand) {
  for (const char* backend : backends_here()) {
    for (const Origin origin : {Origin::a, Origin::b, Origin::c, Origin::bias, Origin::scale}) {
      for (int variant = 0; variant < 8; ++variant) {
        Spec spec = Spec::of(Type::bf16, 301, 77, 520);
        spec.beta = 1;
        spec.bias = per_row(Type::bf16);
        spec.scale_b = per_column(Type::f32);
        spec.in_place = variant % 2 == 0;
        spec.d.row_major = variant / 2 % 2 == 0;
        spec.d.aligned = false;
        if (thinned_out()) continue;
        SCOPED_TRACE(text("{} {} {}", backend, name(origin), spec.describe()));
        Trial trial(machine(), spec);
        const auto& [p, operands] = trial.gemm();
        if (origin == Origin::a) trial.plant(p.a, operands.a, {0, 300, 519}, NAN);
        if (origin == Origin::b) trial.plant(p.b, operands.b, {0, 0, 76}, NAN);
        if (origin == Origin::c) trial.plant(p.c, operands.c, {0, 300, 76}, NAN);
        if (origin == Origin::bias) trial.plant(p.bias, operands.bias, {0, 300, 0}, NAN);
        if (origin == Origin::scale) trial.plant(p.scale_b, operands.scale_b, {0, 0, 76}, NAN);
        const auto fault = scan(
            trial, backend, [] {}, variant / 4 == 0 ? StreamK::on : StreamK::off);
        ASSERT_TRUE(fault);
        EXPECT_EQ(fault->kind, Kind::nan);
        EXPECT_EQ(fault->origin, origin);
        const bool one_row = origin != Origin::b && origin != Origin::scale;
        const bool one_column = origin != Origin::a && origin != Origin::bias;
        EXPECT_EQ(fault->elements, (one_row ? 1 : 301) * (one_column ? 1 : 77));
        EXPECT_EQ(std::pair(fault->at.row, fault->at.col),
                  (std::pair<int64_t, int64_t>(one_row ? 300 : 0, one_column ? 76 : 0)));
      }
    }
  }
}

TEST_F(Scan, CallsAnOverflowInTheConversionAnOverflow) {
  for (const char* backend : backends_here()) {
    Trial trial(machine(), Spec::of(Type::f16, 64, 64, 64));
    const auto& [p, operands] = trial.gemm();
    trial.plant(p.a, operands.a, {0, 5, 1}, 1024);
    trial.plant(p.b, operands.b, {0, 1, 9}, -1024);
    const auto fault = scan(trial, backend);
    ASSERT_TRUE(fault);
    EXPECT_EQ(std::tuple(fault->kind, fault->origin, fault->at.row, fault->at.col),
              std::tuple(Kind::inf, Origin::overflow, 5, 9));
  }
}

TEST_F(Scan, ReportsTheLargestMagnitude) {
  for (const char* backend : backends_here()) {
    for (const Type type : {Type::bf16, Type::f16, Type::f32}) {
      for (const StreamK stream_k : {StreamK::off, StreamK::on}) {
        Spec spec = Spec::of(type == Type::f32 ? Type::bf16 : type, 301, 77, 520);
        spec.d.type = type;
        Trial trial(machine(), spec);
        const auto& [p, operands] = trial.gemm();
        trial.plant(p.a, operands.a, {0, 300, 1}, 128);
        trial.plant(p.b, operands.b, {0, 1, 76}, -256);
        EXPECT_FALSE(scan(
            trial, backend, [] {}, stream_k));
        EXPECT_NEAR(last_largest, 32768, 400) << backend << info(type).name;
      }
    }
  }
}

TEST_F(Scan, AMaskIsNoFinding) {
  for (const char* backend : backends_here()) {
    for (const bool in_place : {false, true}) {
      Spec spec = Spec::of(Type::bf16, 64, 64, 64);
      spec.beta = 1;
      spec.in_place = in_place;
      Trial trial(machine(), spec);
      const auto& [p, operands] = trial.gemm();
      for (int row = 0; row < 20; ++row) trial.plant(p.c, operands.c, {0, row, 40}, -INFINITY);
      EXPECT_FALSE(scan(trial, backend));
      trial.plant(p.b, operands.b, {0, 2, 3}, NAN);
      EXPECT_EQ(scan(trial, backend).value().origin, Origin::b);
    }
  }
}

}  // namespace
}  // namespace tg::testing
