#include "backends/hopper/hopper.h"

#include <algorithm>

#include "core/element.h"

namespace tg::hopper {
namespace {

// `operand` is lines x k; each of `sharers` blocks loads its part of a tile's `tile_lines`.
Status describe_source(Source& source, const Operand& operand, const void* data, int64_t lines,
                       const Problem& problem, int tile_lines, int sharers) {
  const auto size = static_cast<uint64_t>(size_of(operand.type));
  const int share = tile_lines / sharers;
  source.box_rows = source.k_major ? share : std::min(share, 64);
  source.batched = problem.batch > 1 && operand.batch_stride != 0;
  const uint64_t dimensions[3] = {static_cast<uint64_t>(source.k_major ? problem.k : lines),
                                  static_cast<uint64_t>(source.k_major ? lines : problem.k),
                                  static_cast<uint64_t>(source.batched ? problem.batch : 1)};
  const uint64_t line_stride = operand.leading_dimension() * size;
  const uint64_t strides[2] = {line_stride,
                               source.batched ? operand.batch_stride * size : line_stride};
  const uint32_t box[3] = {static_cast<uint32_t>(kStepBytes / size),
                           static_cast<uint32_t>(source.box_rows), 1};
  const uint32_t every_element[3] = {1, 1, 1};
  return cuda::check(cuda::driver().encode_tensor_map(
                         &source.map, size == 1 ? cuda::kTensorBytes : cuda::kTensorHalfWords, 3,
                         const_cast<void*>(data), dimensions, strides, box, every_element, 0,
                         cuda::kSwizzle128, cuda::kL2Promotion256, 0),
                     "describing an operand to the TMA unit");
}

// The part of `gemm` that starts at `first` and is no larger than `panels`.
Gemm panel_of(const Gemm& gemm, const Position& first, const Panels& panels) {
  Gemm part = gemm;
  auto& [p, operands] = part;
  const auto shift = [&](auto*& data, const Operand& operand, int64_t row, int64_t col) {
    if (data != nullptr) data = advanced(data, operand.type, operand.index(first.batch, row, col));
  };
  shift(operands.a, p.a, first.row, 0);
  shift(operands.b, p.b, 0, first.col);
  shift(operands.c, p.c, first.row, first.col);
  shift(operands.d, p.d, first.row, first.col);
  shift(operands.bias, p.bias, first.row, first.col);
  shift(operands.scale_a, p.scale_a, first.row, first.col);
  shift(operands.scale_b, p.scale_b, first.row, first.col);
  p.m = std::min(panels.m, p.m - first.row);
  p.n = std::min(panels.n, p.n - first.col);
  p.batch = std::min(panels.batch, p.batch - first.batch);
  return part;
}

class HopperPlan final : public Plan {
 public:
  HopperPlan(const Problem& problem, const Limits& limits)
      : swapped_(!problem.d.column_major()),
        problem_(swapped_ ? transposed(problem) : problem),
        limits_(limits),
        sm_count_(limits.gpu->properties().sm_count),
        repack_(limits.gpu->kernel("truegemm_hopper_repack")),
        fixup_(limits.gpu->kernel("truegemm_hopper_fixup")) {
    if (limits.sm_count_target > 0) sm_count_ = std::min(sm_count_, limits.sm_count_target);
    for (size_t i = 0; i < kernels_.size(); ++i)
      kernels_[i] = limits.gpu->kernel(kTileKernels[i].name);
  }

  Status prepare() {
    const Result<Design> designed = design(problem_, limits_, sm_count_);
    TG_TRY(designed);
    design_ = *designed;
    return {};
  }

  Status run(const Operands& operands, const Queue& given) const override {
    if (problem_.empty()) return {};
    Gemm gemm{problem_, swapped_ ? transposed(Gemm{problem_, operands}).operands : operands};
    if (!operands.alpha.may_be_nonzero()) gemm.problem.k = 0;
    if (gemm.problem.k == 0) gemm.operands.alpha = {0};
    if ((operands.alpha.device != nullptr || operands.beta.device != nullptr) &&
        problem_.scalar_type != Type::f32) {
      return unsupported("hopper reads alpha and beta on the device as f32");
    }
    measure_alignment(gemm);

    Queue queue = given;
    if (std::align(256, 0, queue.workspace, queue.workspace_bytes) == nullptr)
      queue.workspace_bytes = 0;
    const Problem& actual = gemm.problem;
    const bool as_planned = queue.workspace_bytes >= design_.workspace_bytes() &&
                            actual.k == problem_.k &&
                            actual.a.alignment >= std::min(problem_.a.alignment, 16) &&
                            actual.b.alignment >= std::min(problem_.b.alignment, 16);
    if (as_planned) return run_panels(gemm, design_, queue);

    Limits now = limits_;
    now.workspace_bytes = queue.workspace_bytes;
    now.solution = -1;
    const Result<Design> redesigned = design(actual, now, sm_count_);
    TG_TRY(redesigned);
    return run_panels(gemm, *redesigned, queue);
  }

  Identity identity() const override {
    constexpr const char* kSplitNames[] = {"", ", split-K", ", Stream-K"};
    const Strategy strategy = strategy_of(design_.solution);
    const bool repacks = design_.panels.a_bytes + design_.panels.b_bytes > 0;
    return {
        "truegemm hopper " TG_VERSION,
        text("{}, solution {}: {}x{} tiles in {}x{} clusters{}{}{}", limits_.gpu->properties().name,
             design_.solution, strategy.tile().inner, strategy.tile().outer, strategy.cluster.inner,
             strategy.cluster.outer, kSplitNames[static_cast<int>(strategy.split)],
             repacks ? ", repacked" : "", design_.gather ? ", gathered" : "")};
  }

  size_t workspace_bytes() const override { return design_.workspace_bytes(); }
  bool scans() const override { return true; }
  double predicted_ns() const override { return design_.predicted_ns; }

 private:
  // The workspace holds A's panel, then B's, then the partial tiles.
  Status run_panels(const Gemm& gemm, const Design& design, const Queue& queue) const {
    const Panels& panels = design.panels;
    char* const a_copy = static_cast<char*>(queue.workspace);
    char* const b_copy = a_copy + panels.a_bytes;
    const Problem& whole = gemm.problem;
    for (int64_t batch = 0; batch < whole.batch; batch += panels.batch) {
      for (int64_t row = 0; row < whole.m; row += panels.m) {
        for (int64_t col = 0; col < whole.n; col += panels.n) {
          Gemm part = panel_of(gemm, {batch, row, col}, panels);
          auto& [p, operands] = part;
          if (panels.a_bytes > 0) {
            if (col == 0) TG_TRY(repack(p.a, operands.a, p.m, p.k, p.batch, a_copy, queue));
            p.a = packed(p.a, p.m, p.k);
            operands.a = a_copy;
          }
          if (panels.b_bytes > 0) {
            const bool still_there = row > 0 && panels.n >= whole.n;
            if (!still_there) TG_TRY(repack(p.b, operands.b, p.k, p.n, p.batch, b_copy, queue));
            p.b = packed(p.b, p.k, p.n);
            operands.b = b_copy;
          }
          TG_TRY(multiply(part, design, b_copy + panels.b_bytes, queue));
        }
      }
    }
    return {};
  }

  Status repack(const Operand& operand, const void* from, int64_t rows, int64_t cols,
                int64_t batches, char* to, const Queue& queue) const {
    const int64_t size = size_of(operand.type);
    const RepackParams params{
        .from = static_cast<const char*>(from),
        .to = to,
        .line_bytes = (operand.column_major() ? rows : cols) * size,
        .lines = operand.column_major() ? cols : rows,
        .batches = batches,
        .from_line_stride = operand.leading_dimension() * size,
        .from_batch_stride = operand.batch_stride * size,
        .to_line_stride = packed(operand, rows, cols).leading_dimension() * size};
    const int64_t blocks = ceil_div<int64_t>(params.warps(), kRepackThreads / 32);
    return launch(repack_, {.blocks = blocks, .threads = kRepackThreads, .overlap = true},
                  queue.stream, params);
  }

  Status multiply(const Gemm& gemm, const Design& design, void* partials,
                  const Queue& queue) const {
    const auto& [p, operands] = gemm;
    const Strategy strategy = strategy_of(design.solution);
    const Tile& tile = strategy.tile();
    const bool plain = operands.alpha.device == nullptr && operands.alpha.value == 1 &&
                       !operands.beta.may_be_nonzero() && !p.bias.present() &&
                       !p.scale_a.present() && !p.scale_b.present() &&
                       p.activation == Activation::none;
    GemmParams params{
        .inner = {.map = {}, .box_rows = 0, .k_major = a_is_k_major(p), .batched = false},
        .outer = {.map = {}, .box_rows = 0, .k_major = b_is_k_major(p), .batched = false},
        .job = {.gemm = gemm,
                .tile = tile,
                .cluster = strategy.cluster,
                .schedule = make_schedule(p, strategy, sm_count_, design.partial_bytes),
                .partials = static_cast<float*>(partials),
                .suspect = queue.suspect,
                .plain = plain},
        .gather = design.gather || p.k == 0};
    if (!params.gather) {
      TG_TRY(describe_source(params.inner, p.a, operands.a, p.m, p, tile.inner,
                             strategy.cluster.outer));
      TG_TRY(describe_source(params.outer, p.b, operands.b, p.n, p, tile.outer,
                             strategy.cluster.inner));
    }
    const Schedule& schedule = params.job.schedule;
    const int cluster = strategy.cluster.size();
    TG_TRY(launch(kernels_[strategy.kernel],
                  {.blocks = int64_t{schedule.workers} * cluster,
                   .threads = tile.threads(),
                   .shared_bytes = tile.shared_bytes(),
                   .cluster = cluster,
                   .overlap = true},
                  queue.stream, params));
    if (schedule.split_tiles == 0) return {};
    const int64_t blocks =
        int64_t{schedule.split_tiles} * cluster * fixup_blocks_per_tile(params.job);
    return launch(fixup_, {.blocks = blocks, .threads = kFixupThreads, .overlap = true},
                  queue.stream, params.job);
  }

  bool swapped_;
  Problem problem_;  // With D column-major.
  Limits limits_;
  int sm_count_;
  Design design_;
  std::array<cuda::Function, kTileKernels.size()> kernels_{};
  cuda::Function repack_;
  cuda::Function fixup_;
};

}  // namespace

Prepared prepare(const Problem& problem, const Limits& limits) {
  const GpuProperties& gpu = limits.gpu->properties();
  if (!gpu.hopper()) return unsupported("hopper needs an H100 or H200, not {}", gpu.name);
  auto plan = std::make_unique<HopperPlan>(problem, limits);
  TG_TRY(plan->prepare());
  return plan;
}

}  // namespace tg::hopper
