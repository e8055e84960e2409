#include "check/gpu/weight_table.h"

#include <gtest/gtest.h>

namespace tg {
namespace {

constexpr int64_t kTerms = 1000;

class Table : public ::testing::Test {
 protected:
  Table() { table_.assign(memory_.data(), static_cast<int64_t>(memory_.size())); }

  WeightHeader* call(uint64_t key, uint32_t fingerprint) {
    WeightHeader* const header = table_.find_if_constant(key, kTerms).header;
    table_.observe(key, fingerprint);
    return header;
  }

  WeightHeader* settle(uint64_t key) {
    for (int i = 0; i < 3; ++i) call(key, 7);
    return call(key, 7);
  }

  WeightHeader* capture(uint64_t key, const GraphLifetime& graph = {}) {
    return table_.find_for_graph(key, kTerms, key, graph).header;
  }

  bool suits_graphs(uint64_t key) { return table_.suits_graphs(key); }

 private:
  std::vector<char> memory_ = std::vector<char>(2 * WeightTable::bytes_for(kTerms));
  WeightTable table_;
};

TEST_F(Table, OnlyAMatrixThatStaysTheSameGetsAPlace) {
  for (uint32_t step = 1; step < 20; ++step) EXPECT_EQ(call(1, step), nullptr);
  WeightHeader* const place = settle(1);
  ASSERT_NE(place, nullptr);
  EXPECT_EQ(call(1, 8), place);
  EXPECT_EQ(call(1, 8), nullptr);
}

TEST_F(Table, AnActivationThatAFewProductsShareIsSoonLeftAlone) {
  int places = 0;
  for (uint32_t calls = 4; calls < 400; ++calls) places += call(1, calls / 4) != nullptr ? 1 : 0;
  EXPECT_EQ(places, 2);
}

TEST_F(Table, AGraphDoesNotRememberAShapeThatIsBeingTrained) {
  const auto key = [](int64_t rows, const void* a) {
    return WeightTable::key_of({{.m = rows, .k = kTerms}, {.a = a}}, false);
  };
  const std::array<char, 2> matrices{};
  for (uint32_t step = 1; step <= 3; ++step) {
    call(key(512, matrices.data()), step);
    call(key(1024, matrices.data()), 7);
  }
  EXPECT_FALSE(suits_graphs(key(512, &matrices[1])));
  EXPECT_TRUE(suits_graphs(key(1024, &matrices[1])));
  EXPECT_TRUE(suits_graphs(key(2048, &matrices[1])));
  // Later captures must get the same kernels.
  for (uint32_t step = 1; step <= 30; ++step) call(key(2048, matrices.data()), step);
  EXPECT_TRUE(suits_graphs(key(2048, &matrices[1])));
}

TEST_F(Table, GraphsAndOtherCallsShareAPlace) { EXPECT_EQ(capture(1), settle(1)); }

TEST_F(Table, WeightsThatAreNoLongerUsedMakeRoom) {
  WeightHeader* const first = settle(1);
  EXPECT_NE(settle(2), first);
  EXPECT_EQ(settle(3), nullptr);
  for (int i = 0; i < 10'000; ++i) {
    call(2, 7);
    call(3, 7);
  }
  EXPECT_EQ(call(3, 7), first);
}

TEST_F(Table, AGraphKeepsItsPlaceUntilItEnds) {
  const auto ended = std::make_shared<std::atomic<bool>>(false);
  WeightHeader* const first = capture(1, GraphLifetime(ended));
  ASSERT_NE(settle(2), nullptr);
  EXPECT_NE(capture(3), nullptr);
  EXPECT_EQ(capture(4), nullptr);
  *ended = true;
  EXPECT_EQ(capture(4), first);
}

}  // namespace
}  // namespace tg
