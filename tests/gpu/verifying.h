// A fixture that runs a plan under the GPU's check, and returns the verdict.
#pragma once

#include "check/gpu/product_check.h"
#include "core/element.h"
#include "gpu/on_gpu.h"
#include "select/choose.h"

namespace tg::testing {

using Runner = std::function<void(const Plan&, const LaunchContext&)>;

struct Outcome {
  GpuCheckPool::Progress progress;
  std::optional<Fault> fault;
  WeightMode weights = WeightMode::read;
  bool overlapped = false;

  bool is_clean() const {
    return !fault && !progress.partial && !progress.changed && progress.suspects == 0;
  }
};

class Verifying : public OnHopper {
 protected:
  static LaunchContext launch_context() {
    static const measure::Buffer& workspace = *new auto(must(machine().allocate(32 * kMiB)));
    return {machine().stream(), workspace.get(), 32 * kMiB};
  }

  static Outcome verify(const Gemm& gemm, const Plan& plan, const Runner& run = nullptr,
                        CheckOptions options = {.copy_limit = 64 * kMiB},
                        GpuCheckPool& own_pool = pool()) {
    static uint64_t calls = 0;
    if (options.seed == 0) options.seed = random_bits(9, calls++);
    Stream stream = machine().stream();
    GpuProductCheck check(own_pool, own_pool.acquire(stream).value(), gemm, plan, launch_context(),
                          options);
    must(check.enqueue_before());
    run ? run(plan, check.launch()) : must(plan.run(gemm.operands, check.launch()));
    must(check.enqueue_after());
    must(machine().gpu()->synchronize(stream, "verifying"));
    Outcome outcome{own_pool.progress(check.slot()), std::nullopt, check.weight_mode(),
                    check.overlaps()};
    if (outcome.progress.faults > 0) outcome.fault = own_pool.fault(check.slot());
    own_pool.release(check.slot());
    return outcome;
  }

  // A checked call in a graph. The graph copies `wrong` over an element of D, if one is given.
  class Replayed {
   public:
    Replayed(const Gemm& gemm, const Plan& plan, void* element = nullptr,
             const void* wrong = nullptr, GpuCheckPool& own_pool = pool())
        : pool_(own_pool) {
      const Device& gpu = *machine().gpu();
      Stream stream = machine().stream();
      graph_ = must(gpu.capture(stream, [&]() -> Status {
        GpuProductCheck check(pool_, pool_.acquire(stream).value(), gemm, plan, launch_context(),
                              {.seed = 1, .copy_limit = 64 * kMiB, .may_overlap = true});
        slot_ = check.slot();
        weights_ = check.weight_mode();
        TG_TRY(check.enqueue_before());
        TG_TRY(plan.run(gemm.operands, check.launch()));
        if (element != nullptr)
          TG_TRY(gpu.copy_async(element, wrong, size_of(gemm.problem.d.type), stream));
        return check.enqueue_after();
      }));
    }
    ~Replayed() { pool_.release(slot_); }
    Replayed(const Replayed&) = delete;
    Replayed& operator=(const Replayed&) = delete;

    Outcome operator()() {
      const GpuCheckPool::Progress before = pool_.progress(slot_);
      must(machine().gpu()->replay(graph_, machine().stream()));
      must(machine().gpu()->synchronize(machine().stream(), "replaying"));
      Outcome outcome{pool_.progress(slot_), std::nullopt, weights_};
      EXPECT_EQ(outcome.progress.scans, before.scans + 1);
      if (outcome.progress.faults == before.faults) return outcome;
      outcome.fault = pool_.fault(slot_);
      pool_.acknowledge(slot_, outcome.progress);
      return outcome;
    }

   private:
    GpuCheckPool& pool_;
    Graph graph_;
    GpuCheckPool::Slot slot_{};
    WeightMode weights_ = WeightMode::read;
  };

  static void* address_of(const Operand& operand, const void* data, const Position& at) {
    if (operand.indirect)
      must(machine().copy(static_cast<void*>(&data),
                          static_cast<const char*>(data) + sizeof data * at.batch, sizeof data));
    return const_cast<void*>(advanced(data, operand.type, operand.index(at.batch, at.row, at.col)));
  }

  static double get(const Operand& operand, const void* data, const Position& at) {
    uint64_t bits = 0;
    must(machine().copy(&bits, address_of(operand, data, at), size_of(part_type(operand.type))));
    return load(part_type(operand.type), &bits, 0);
  }

  static void put(const Operand& operand, const void* data, const Position& at, double value) {
    uint64_t bits = 0;
    store(part_type(operand.type), &bits, 0, value);
    must(machine().copy(address_of(operand, data, at), &bits, size_of(part_type(operand.type))));
  }

  // The kernel's sums of the inputs see the true A, and its tiles another.
  static Runner with_wrong_tiles(const Gemm& gemm, const Position& at) {
    return [&gemm, at](const Plan& plan, const LaunchContext& launch) {
      LaunchContext only_inputs = launch;
      LaunchContext only_output = launch;
      only_inputs.checksum.columns = {};
      only_output.checksum.inputs = {};
      must(plan.run(gemm.operands, only_inputs));
      const double right = get(gemm.problem.a, gemm.operands.a, at);
      put(gemm.problem.a, gemm.operands.a, at, 448);
      must(plan.run(gemm.operands, only_output));
      put(gemm.problem.a, gemm.operands.a, at, right);
    };
  }

  static Spec any_real_spec(Random& random) {
    const Type type = random.pick({Type::bf16, Type::bf16, Type::f16, Type::e4m3, Type::f32});
    const int multiple = random.pick({1, 8});
    const auto side = [&] { return round_up(random.between(1, random.pick({40, 700})), multiple); };
    Spec spec = Spec::of(type, side(), side(), side());
    if (is_fp8(type) || random.one_in(5)) spec.d.type = Type::f32;
    spec = with_any_layout(random, spec);
    spec.device_scalars = random.one_in(3);
    if (spec.alpha == 0) spec.alpha = 4;
    if (!is_fp8(type)) return spec;
    spec.a.row_major = true;
    spec.b.row_major = false;
    spec.scale_a = spec.scale_b = per_tensor(Type::f32);
    if (spec.batch == 1 && !spec.d.row_major && random.one_in(2)) {
      spec.scale_a = per_row(Type::f32);
      spec.scale_b = per_column(Type::f32);
    }
    return spec;
  }

  static std::shared_ptr<const Plan> any_plan(const Problem& problem, Random& random) {
    Limits given = limits(random.pick<size_t>({0, 500'000, 32 * kMiB}));
    given.stream_k = random.pick({StreamK::automatic, StreamK::on});
    return must(choose(problem, given,
                       problem.a.type == Type::f32 || random.one_in(3) ? "reference" : "hopper"))
        .plan;
  }
};

}  // namespace tg::testing
