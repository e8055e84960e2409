// Crosses families of data with gross faults, for the check of a product on a GPU.
#include "check/gpu/product_check.h"
#include "gpu/on_gpu.h"
#include "select/choose.h"
#include "support/gross_faults.h"

namespace tg::testing {
namespace {

class GrossFaults : public OnGpu, public ::testing::WithParamInterface<Type> {
 protected:
  // A TestProduct whose operands are copied to the GPU.
  class OnDevice {
   public:
    OnDevice(TestProduct& product, const char* backend, bool narrow_reduction = false)
        : product_(product), gemm_(product.gemm()) {
      auto& [p, operands] = gemm_;
      p.memory = Memory::device;
      p.narrow_reduction = narrow_reduction && size_of(p.d.type) == 2;
      operands.a = upload(operands.a, p.m * p.k);
      operands.b = upload(operands.b, p.k * p.n);
      operands.d = upload(operands.d, p.m * p.n);
      plan_ = must(choose(p, limits(), backend)).plan;
    }

    // `corrupt` changes the TestProduct's D, which then replaces that on the GPU.
    std::optional<Fault> check(uint64_t seed, const std::function<void()>& corrupt = nullptr) {
      static const measure::Buffer& workspace = *new auto(must(machine().allocate(32 * kMiB)));
      // A pool limits the time that it spends on small rows, which these tests would soon exceed.
      const int64_t no_debt = 0;
      must(machine().copy(&pool().shared_state()->small_rows_paid_ns, &no_debt, sizeof no_debt));
      Stream stream = machine().stream();
      GpuProductCheck check(pool(), pool().acquire(stream).value(), gemm_, *plan_,
                            {stream, workspace.get(), 32 * kMiB}, {.seed = seed});
      must(check.enqueue_before());
      must(plan_->run(gemm_.operands, check.launch()));
      if (corrupt) {
        const size_t bytes = gemm_.problem.m * gemm_.problem.n * size_of(gemm_.problem.d.type);
        must(machine().copy(product_.gemm().operands.d, gemm_.operands.d, bytes));
        corrupt();
        must(machine().copy(gemm_.operands.d, product_.gemm().operands.d, bytes));
      }
      must(check.enqueue_after());
      must(machine().gpu()->synchronize(stream, "verifying"));
      const bool faulty = pool().progress(check.slot()).faults > 0;
      const auto fault = faulty ? std::optional(pool().fault(check.slot())) : std::nullopt;
      pool().release(check.slot());
      return fault;
    }

    void replace_a(const TestProduct& other) {
      const Problem& p = gemm_.problem;
      must(machine().copy(buffers_[0].get(), other.gemm().operands.a,
                          p.m * p.k * size_of(p.a.type)));
    }

   private:
    void* upload(const void* data, int64_t elements) {
      const size_t bytes = elements * size_of(gemm_.problem.d.type);
      void* const copy = buffers_.emplace_back(must(machine().allocate(bytes))).get();
      must(machine().copy(copy, data, bytes));
      return copy;
    }

    TestProduct& product_;
    Gemm gemm_;
    std::vector<measure::Buffer> buffers_;
    std::shared_ptr<const Plan> plan_;
  };

  static void zero(TestProduct& product, Range rows, Range cols) {
    product.for_each_element([&](int64_t i, int64_t j) {
      if (rows.contains(i) && cols.contains(j)) product.set_d(i, j, 0);
    });
  }
};

TEST_P(GrossFaults, AreCaught99TimesIn100AndNoCleanProductRaisesAnAlarm) {
  const Type type = GetParam();
  const double least_change = size_of(type) == 2 ? 0.1 : 0.01;
  SeededRandom random(50 + static_cast<int>(type));
  MissedFaults missed;
  for (const std::string_view family : kFamilies) {
    for (int data = 0; data < thinned(family.starts_with("long") ? 8 : 30); ++data) {
      TestProduct product = any_product(random, family, type);
      SCOPED_TRACE(text("{} {}", family, data));
      EXPECT_FALSE(OnDevice(product, "cublaslt", true).check(random.seed()));
      OnDevice on_device(product, "cublaslt");
      EXPECT_FALSE(on_device.check(random.seed()));
      for (size_t i = 0; i < 4 * kFaults.size(); ++i) {
        const std::string_view fault = kFaults[i % kFaults.size()];
        double change = 0;
        const bool caught = is_wrong(
            on_device.check(random.seed(), [&] { change = inject(random, fault, product); }));
        if (change >= least_change) missed.add(family, fault, caught);
      }
    }
  }
  missed.expect_at_most_one_in_100();
}

TEST_P(GrossFaults, AreCaughtInSmallRowsAndColumns) {
  const Type type = GetParam();
  const double smallest = type == Type::f16 ? 0x1p-6 : 0x1p-40;
  SeededRandom random(60);
  for (const int row_majors : {0, 3, 5, 6}) {
    const Filler fill = [&](bool is_b, int64_t line, int64_t l) {
      return normal_at(7, is_b, line, l) * (line % 100 >= 90 ? smallest : 1);
    };
    TestProduct product(type, 600, 500, 128, fill, row_majors);
    OnDevice on_device(product, "cublaslt");
    EXPECT_FALSE(on_device.check(random.seed()));
    for (const auto& [rows, cols] : {std::pair<Range, Range>{{195, 196}, {0, 500}},
                                     {{0, 600}, {295, 296}},
                                     {{590, 600}, {490, 500}}}) {
      const auto fault = on_device.check(
          random.seed(), [&, rows = rows, cols = cols] { zero(product, rows, cols); });
      ASSERT_TRUE(is_wrong(fault)) << row_majors << " " << rows.begin;
      EXPECT_TRUE(rows.contains(fault->at.row) && cols.contains(fault->at.col));
    }
  }
}

TEST_P(GrossFaults, AZeroResultIsWrongAtALongK) {
  for (const int64_t k : {1 << 16, 1 << 20}) {
    for (const bool same_sign : {false, true}) {
      const Filler fill = [&](bool is_b, int64_t line, int64_t l) {
        const double x = normal_at(8, is_b, line, l);
        return same_sign ? std::abs(x) / 16 : x;
      };
      TestProduct product(GetParam(), 8, 8, k, fill, 1);
      for (const bool narrow : {false, true}) {
        SCOPED_TRACE(text("k {}, same sign {}, narrow {}", k, same_sign, narrow));
        OnDevice on_device(product, "cublaslt", narrow);
        EXPECT_FALSE(on_device.check(1));
        EXPECT_TRUE(is_wrong(on_device.check(2, [&] { zero(product, {0, 8}, {0, 8}); })));
      }
    }
  }
}

// The parts of these sums are equal, or too small to be added, so their errors do not cancel.
TEST_P(GrossFaults, BiasedLongSumsRaiseNoAlarm) {
  constexpr int64_t kTerms = 1 << 17;
  const std::function<double(int64_t)> sums[] = {
      [](int64_t) { return 0.1; },
      [](int64_t l) { return l < 100 ? random_normal(1, l) : 1e-4; },
      [](int64_t l) { return l < kTerms / 4 ? 0.3 : -0.1; },
      [](int64_t l) { return l % 2 == 0 ? 1.04 : -1; },
      [](int64_t l) { return l % 256 < 128 ? 0.3 : -0.3; },
      [](int64_t l) { return l % 2 == 0 ? 2 * std::abs(random_normal(1, l)) : -1.6; },
  };
  for (const auto& term : sums) {
    TestProduct product(
        GetParam(), 16, 16, kTerms,
        [&](bool is_b, int64_t line, int64_t l) {
          return is_b ? 1 + static_cast<double>(line) / 16 : term(l);
        },
        1);
    for (const char* backend : {"cublaslt", "cublas", "general"}) {
      for (const bool narrow : {false, true})
        EXPECT_FALSE(OnDevice(product, backend, narrow).check(1)) << &term - sums << backend;
    }
  }
}

TEST_P(GrossFaults, ASwallowedNanIsAWrongResult) {
  for (const int row_majors : {0, 7}) {
    for (const bool in_b : {false, true}) {
      const Filler fill = [&](bool is_b, int64_t line, int64_t l) {
        return is_b == in_b && line == 77 && l == 5 ? NAN : normal_at(9, is_b, line, l);
      };
      TestProduct product(GetParam(), 700, 600, 64, fill, row_majors);
      OnDevice on_device(product, "cublaslt");
      EXPECT_EQ(on_device.check(1).value().kind, Kind::nan);
      const auto fault = on_device.check(2, [&] {
        in_b ? zero(product, {0, 700}, {77, 78}) : zero(product, {77, 78}, {0, 600});
      });
      ASSERT_TRUE(is_wrong(fault)) << row_majors << " " << in_b;
      EXPECT_EQ(in_b ? fault->at.col : fault->at.row, 77);
    }
  }
}

TEST_P(GrossFaults, AnInputThatChangesIsNoWrongResultHoweverSmallTheProduct) {
  const Type type = GetParam();
  const double tiny = std::sqrt(info(type).smallest_normal);
  for (const bool small_rows : {false, true}) {
    const auto data = [&](uint64_t seed) {
      return [=](bool is_b, int64_t line, int64_t l) {
        const double x = normal_at(is_b ? 1 : seed, is_b, line, l);
        return is_b ? x * tiny : x * (small_rows && line < 50 ? 0x1p-12 : 1);
      };
    };
    TestProduct product(type, 300, 200, 64, data(1));
    const TestProduct other(type, 300, 200, 64, data(2));
    OnDevice on_device(product, "cublaslt");
    EXPECT_FALSE(on_device.check(1, [&] {
      on_device.replace_a(other);
      if (!small_rows) zero(product, {0, 300}, {0, 200});
    }));
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, GrossFaults,
                         ::testing::Values(Type::f32, Type::f64, Type::f16, Type::bf16),
                         [](const auto& each) { return std::string(tg::info(each.param).name); });

}  // namespace
}  // namespace tg::testing
