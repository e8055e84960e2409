// What the host passes to the scan kernel for a short check; see short_check.cuh.
#pragma once

#include "check/gpu/f32_checksum_params.h"

namespace tg {

// One block's sums of a part of one column. It is written and read with single 16-byte accesses.
struct alignas(16) Mailbox {
  static constexpr uint32_t kOfD = 1U << 31;

  float sum;
  float squares;
  uint32_t largest;  // The bits of the largest magnitude as f32, plus kOfD for a part of D.
  uint32_t is_full;
};

// A matrix whose columns are aligned, and have a multiple of 8 adjacent elements.
struct ShortJob {
  static constexpr int kElementsAtOnce = 8 * kGemvThreads;

  const void* data = nullptr;
  int64_t column_bytes = 0;
  int length = 0;
  Type type = Type::none;
  uint8_t element_bytes = 0;
};

struct ShortCheck {
  static constexpr int kMostColumns = 128;
  static constexpr int kMostMailboxes = 264;

  Mailbox* mailboxes = nullptr;  // One for each block but the last. Null if the check is not short.
  // Each column has `b_parts` blocks for B, and then `d_parts` for D. One for the bias follows them
  // all, and one that tests the remembered sums. Any further blocks only stand by.
  uint32_t b_parts = 0;
  uint32_t d_parts = 0;
  uint32_t inverse_parts = 0;  // 2^32 / parts(), rounded up, which spares the blocks a division.
  uint32_t columns = 0;
  ShortJob b, d, bias;
  Sums remembered;
  Seed seed;
  float alpha = 1;
  WatchedMatrix a;
  bool swapped = false;  // Whether the caller calls that matrix B.

  TG_HOST_DEVICE constexpr uint32_t parts() const { return b_parts + d_parts; }
  TG_HOST_DEVICE constexpr uint32_t bias_block() const { return columns * parts(); }
  TG_HOST_DEVICE constexpr uint32_t testing_block() const { return bias_block() + 1; }
  TG_HOST_DEVICE constexpr uint32_t fewest_blocks() const { return testing_block() + 2; }
};

}  // namespace tg
