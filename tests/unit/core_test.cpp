#include <cmath>

#include "core/element.h"
#include "core/error_model.h"
#include "core/settings.h"
#include "support/trial.h"

namespace tg::testing {
namespace {

TEST(Element, KnownPatterns) {
  EXPECT_EQ(decode_narrow(Type::f16, 0x3c00), 1);
  EXPECT_EQ(decode_narrow(Type::f16, 0xfbff), -65504);
  EXPECT_EQ(decode_narrow(Type::f16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode_narrow(Type::bf16, 0x4049), 3.140625);
  EXPECT_EQ(decode_narrow(Type::e4m3, 0x7e), 448);
  EXPECT_EQ(decode_narrow(Type::e5m2, 0x7c), INFINITY);
  EXPECT_TRUE(std::isnan(decode_narrow(Type::e4m3, 0x7f)));
  EXPECT_EQ(encode_narrow(Type::f16, 65520), 0x7c00U);
  EXPECT_EQ(encode_narrow(Type::e4m3, 1e6), 0x7fU);
}

TEST(Element, EveryNumberRoundTripsAndEveryTieGoesToEven) {
  for (const Type type : {Type::f16, Type::bf16, Type::e4m3, Type::e5m2}) {
    for (uint32_t bits = 0; std::isfinite(decode_narrow(type, bits + 1)); ++bits) {
      const double value = decode_narrow(type, bits);
      const double tie = (value + decode_narrow(type, bits + 1)) / 2;
      ASSERT_EQ(encode_narrow(type, value), bits);
      ASSERT_EQ(encode_narrow(type, tie), bits + bits % 2);
      ASSERT_EQ(encode_narrow(type, std::nextafter(tie, 0)), bits);
      ASSERT_EQ(decode_narrow(type, encode_narrow(type, -value)), -value);
    }
  }
}

Problem dot_product(Type type, int64_t k, Compute compute = Compute::f32) {
  const Operand operand = matrix(type, 1, false);
  return {.m = 1,
          .n = 1,
          .k = k,
          .a = operand,
          .b = operand,
          .c = operand,
          .d = operand,
          .compute = compute};
}

// Equal terms of one sign, added one by one, are close to the worst case.
TEST(ErrorModel, AcceptsAPlainSumButNotADroppedTerm) {
  for (const int k : {1, 10, 1000}) {
    const float term = 0.1F;
    float sum = 0;
    for (int l = 0; l < k; ++l) sum += term;
    const ExactElement exact{{1.0 * k * term}, 1.0 * k * term, 1.1 * k, 1, 0};
    const ErrorModel model(dot_product(Type::f32, k));
    EXPECT_TRUE(model.accepts(exact, {sum}));
    EXPECT_FALSE(model.accepts(exact, {sum - term}));
    EXPECT_FALSE(model.accepts(exact, {NAN}));
  }
}

TEST(ErrorModel, FollowsWhatTheCallerAllowed) {
  const ExactElement exact{{1}, 1, 2, 1, 0};
  EXPECT_FALSE(ErrorModel(dot_product(Type::f32, 8)).accepts(exact, {1.001}));
  EXPECT_TRUE(ErrorModel(dot_product(Type::f32, 8, Compute::tf32)).accepts(exact, {1.001}));
}

TEST(ErrorModel, AcceptsInfOnlyWhereASumCanOverflow) {
  const ErrorModel model(dot_product(Type::f16, 8));
  EXPECT_TRUE(model.accepts({{70000}, 70000, 600, 1, 0}, {INFINITY}));
  EXPECT_FALSE(model.accepts({{60000}, 60000, 600, 1, 0}, {INFINITY}));
}

TEST(Settings, ParsesEachKindAndKeepsDefaultsForBadValues) {
  const char* const environment[] = {"PATH=/bin",
                                     "TRUEGEMM_FAST=on",
                                     "TRUEGEMM_OUT=a=b",
                                     "TRUEGEMM_STREAM_K=OFF",
                                     "TRUEGEMM_SCRATCH_MB=-1",
                                     "TRUEGEMM_NO_CHECK=",
                                     "TRUEGEMM_NOCHECK=1",
                                     nullptr};
  const auto [settings, warnings] = parse_settings(environment);
  EXPECT_TRUE(settings.fast);
  EXPECT_FALSE(settings.no_check);
  EXPECT_EQ(settings.out, "a=b");
  EXPECT_EQ(settings.stream_k, "off");
  EXPECT_EQ(settings.scratch_mb, Settings().scratch_mb);
  EXPECT_EQ(warnings,
            (std::vector<std::string>{
                "TRUEGEMM_SCRATCH_MB=-1 is ignored: expected a whole number from 0 to 1000000",
                "TRUEGEMM_NOCHECK is not a setting; did you mean TRUEGEMM_NO_CHECK?"}));
}

TEST(Settings, AHexadecimalNumberMustFit) {
  const char* const environment[] = {"TRUEGEMM_LOG_MASK=0x21",
                                     "TRUEGEMM_CAPTURES=0x10000000000000000", nullptr};
  const auto [settings, warnings] = parse_settings(environment);
  EXPECT_EQ(std::tuple(settings.log_mask, settings.captures, warnings.size()),
            std::tuple(33, Settings().captures, 1U));
}

}  // namespace
}  // namespace tg::testing
