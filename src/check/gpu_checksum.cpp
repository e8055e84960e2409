#include "check/gpu_checksum.h"

#include <algorithm>
#include <cmath>

namespace tg {
namespace {

// ErrorModel's typical error is itself several times what ordinary data gives.
constexpr double kSumThreshold = 4;
// Rounding errs by 0.42 roundoffs in rms, so this is 6 standard deviations.
constexpr double kRoundingThreshold = 2.5;

Gemm with_column_major_d(const Gemm& gemm) {
  return gemm.problem.d.column_major() ? gemm : transposed(gemm);
}

}  // namespace

GpuChecksum::Sources GpuChecksum::possible(const Gemm& gemm, Sources wanted) {
  constexpr int64_t kLongestSide = INT32_MAX / 2;
  const auto [p, operands] = with_column_major_d(gemm);
  const auto narrow = [](const Operand& operand) { return operand.type != Type::f64; };
  if (!p.strided() || p.k == 0 || !operands.alpha.may_be_nonzero() || !narrow(p.a) ||
      !narrow(p.b) || std::max({p.m, p.n, p.k, p.batch}) > kLongestSide) {
    return {};
  }
  // An FP8 output is too coarse to tell much.
  const bool linear = p.activation == Activation::none && p.bias.col_stride == 0 &&
                      p.scale_a.row_stride == 0 && p.scale_b.col_stride == 0;
  return {wanted.fused, wanted.stored && linear && narrow(p.c) && narrow(p.d) && narrow(p.bias) &&
                            !is_fp8(p.d.type)};
}

GpuChecksum::GpuChecksum(const Gpu& gpu, const Gemm& gemm, Sources sources)
    : gpu_(gpu), gemm_(with_column_major_d(gemm)), sources_(sources) {
  measure_alignment(gemm_);
  if (sources.fused) gemm_.problem.narrow_reduction = false;
}

int64_t GpuChecksum::lay_out(float* memory, Vectors* vectors) const {
  const auto& [p, operands] = gemm_;
  int64_t used = 0;
  const auto take = [&](Sums Vectors::*sums, int64_t length, bool needed) {
    const int64_t floats = needed ? round_up<int64_t>(length * gemm_.problem.batch, 8) : 0;
    if (vectors != nullptr && needed)
      vectors->*sums = {memory + used, memory + used + floats, length};
    used += 2 * floats;
  };
  take(&Vectors::a, p.k, true);
  take(&Vectors::product, p.n, true);
  take(&Vectors::fused, p.n, sources_.fused);
  take(&Vectors::stored, p.n, sources_.stored);
  take(&Vectors::c, p.n,
       sources_.stored && operands.beta.may_be_nonzero() && operands.c != nullptr);
  take(&Vectors::bias, 1, sources_.stored && p.bias.present());
  return used;
}

void GpuChecksum::place(float* memory, const Seed& seed) {
  lay_out(memory, &vectors_);
  seed_ = seed;
}

WeighJob GpuChecksum::columns_of(const Operand& operand, const void* data, int64_t rows,
                                 int64_t cols, const Sums& out) const {
  const int64_t batch = gemm_.problem.batch;
  const bool along = operand.column_major();
  const int64_t length = along ? rows : cols;
  WeighJob job{.data = data,
               .type = operand.type,
               .along = along,
               .vectors = lines_aligned(operand, batch) && length % 8 == 0,
               .length = static_cast<int>(length),
               .lines = static_cast<int>(along ? cols : rows),
               .line_stride = operand.leading_dimension(),
               .batch_stride = operand.batch_stride,
               .span = along ? 16 * kWeighWidth : 128,
               .batches = out.weighted != nullptr ? static_cast<int>(batch) : 0,
               .weights = {},
               .out = out};
  // Long spans take few atomics, and short ones keep every SM busy to the end.
  constexpr int kBlocksPerSm = 4;
  const int shortest = along ? kWeighWidth : 8;
  while (job.span > shortest && job.blocks() < int64_t{kBlocksPerSm} * gpu_.properties().sm_count)
    job.span /= 2;
  return job;
}

Status GpuChecksum::weigh(std::initializer_list<WeighJob> jobs, cuda::Stream stream,
                          bool overlap) const {
  WeighParams params{.jobs = {}, .ends = {}, .seed = seed_};
  int64_t blocks = 0;
  int index = 0;
  for (const WeighJob& job : jobs) {
    blocks += job.blocks();
    params.jobs[index] = job;
    params.ends[index++] = static_cast<uint32_t>(blocks);
  }
  if (blocks == 0) return {};
  return launch(gpu_.kernel("truegemm_weigh"),
                {.blocks = blocks,
                 .threads = kWeighThreads,
                 .overlap = overlap && gpu_.properties().hopper()},
                stream, params);
}

Status GpuChecksum::before_call(cuda::Stream stream) const {
  const auto& [p, operands] = gemm_;
  return weigh({columns_of(p.c, operands.c, p.m, p.n, vectors_.c)}, stream);
}

Status GpuChecksum::after_call(ScanState* state, cuda::Stream stream) const {
  const auto& [p, operands] = gemm_;
  WeighJob bias = columns_of(p.bias, operands.bias, p.m, 1, vectors_.bias);
  bias.vectors = false;
  // A block that moves in beside our GEMM is left with too little L1 to stream through.
  TG_TRY(weigh({bias, columns_of(p.d, operands.d, p.m, p.n, vectors_.stored),
                columns_of(p.a, operands.a, p.m, p.k, vectors_.a)},
               stream, !sources_.fused));
  WeighJob b = columns_of(p.b, operands.b, p.k, p.n, vectors_.product);
  b.weights = vectors_.a;
  TG_TRY(weigh({b}, stream));

  const TypeInfo& output = info(p.d.type);
  const double rows = std::sqrt(static_cast<double>(p.m));
  const auto per_tensor = [](const Operand& scale, const void* data) {
    return scale.present() && scale.row_stride + scale.col_stride == 0
               ? static_cast<const float*>(data)
               : nullptr;
  };
  const CompareParams params{
      .n = p.n,
      .batches = p.batch,
      .product = vectors_.product,
      .fused = vectors_.fused,
      .stored = vectors_.stored,
      .c = vectors_.c,
      .bias = vectors_.bias,
      .alpha = operands.alpha,
      .beta = operands.beta,
      .scalar_type = p.scalar_type,
      .scales = {per_tensor(p.scale_a, operands.scale_a), per_tensor(p.scale_b, operands.scale_b)},
      .sum_tolerance = static_cast<float>(kSumThreshold * ErrorModel(p).typical_sum_error()),
      .rounding_tolerance = static_cast<float>(kRoundingThreshold * output.unit_roundoff),
      .sum_floor =
          static_cast<float>(info(Type::f32).smallest_normal * static_cast<double>(p.k) * rows),
      // Subnormal results are rounded to a fixed grid.
      .rounding_floor = static_cast<float>(2 * kRoundingThreshold * output.unit_roundoff *
                                           output.smallest_normal * rows),
      .state = state};
  return launch(gpu_.kernel("truegemm_compare"),
                {.blocks = ceil_div<int64_t>(p.n * p.batch, kWeighThreads),
                 .threads = kWeighThreads,
                 .overlap = gpu_.properties().hopper()},
                stream, params);
}

}  // namespace tg
