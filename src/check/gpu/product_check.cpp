#include "check/gpu/product_check.h"

#include <algorithm>

#include "platform/log.h"

namespace tg {
namespace {

// Smaller inputs are summed before the call, which costs them little more, and proves that they did
// not change during it.
constexpr double kFewestBytesToDefer = 16e6;

// A side stream adds some microseconds of gaps. It pays if the call is long enough to leave SMs
// idle in its last wave, or if large inputs keep memory busy across those gaps.
bool gains_from_side_stream(const Problem& p, double input_bytes) {
  constexpr double kFewestFlops = 1e11;
  constexpr double kFewestBytes = 128e6;
  constexpr double kInputsOverOutput = 1.25;
  // Without tensor cores a product takes far longer, and its blocks leave room on their SMs.
  const bool is_plain_f32 = p.a.type == Type::f32 && p.compute == Compute::f32;
  return p.flops() >= kFewestFlops ||
         ((is_plain_f32 || input_bytes >= kFewestBytes) &&
          input_bytes >= kInputsOverOutput * p.bytes_of(p.d, Axis::m, Axis::n));
}

int sample_count(const Problem& p) {
  // One warp recomputes each element, and a large GPU runs this many warps at once.
  constexpr int64_t kMost = 1024;
  constexpr int64_t kFewest = 128;
  constexpr int64_t kOneElementIn = 32768;
  const int64_t elements = p.m * p.n * (p.shares_d() ? 1 : p.batch);
  // A small product is recomputed whole.
  if (elements * ceil_div<int64_t>(p.k + 1, 256) <= 4 * kMost || elements <= kFewest)
    return static_cast<int>(elements);
  return static_cast<int>(std::clamp(elements / kOneElementIn, kFewest, kMost));
}

}  // namespace

std::unique_ptr<Check> GpuProductCheck::create(const CheckRequest& request) {
  GpuCheckPool& pool = *request.pool;
  Stream stream = request.launch.stream;
  const bool left_out = request.options.replays.rule == ReplaySampling::Rule::none;
  const std::optional<GpuCheckPool::Slot> slot =
      left_out ? pool.idle_slot(stream) : pool.acquire(stream);
  if (!slot) return nullptr;
  // A captured call would repeat the sample at every replay, so it does not count as a first call.
  CheckOptions options = request.options;
  options.also_sample = options.level == CheckLevel::verify && !slot->captured() &&
                        pool.first_calls().take(request.operation.key());
  return std::make_unique<GpuProductCheck>(pool, *slot, request.operation.as<Gemm>(), request.plan,
                                           request.launch, options);
}

GpuProductCheck::GpuProductCheck(GpuCheckPool& pool, const GpuCheckPool::Slot& slot,
                                 const Gemm& gemm, const Plan& plan, const LaunchContext& launch,
                                 const CheckOptions& options)
    : pool_(pool),
      slot_(slot),
      gemm_(gemm),
      arithmetic_(plan.arithmetic(gemm.problem)),
      // The plan's kernel does not follow the sampling of replays.
      fused_(plan.fuses_checks() && options.replays.rule == ReplaySampling::Rule::all),
      if_idle_(options.replays.rule == ReplaySampling::Rule::none ? Coverage::not_sampled
                                                                  : Coverage::no_memory),
      launch_(launch) {
  task_.gate = {options.replays, slot.earlier.scans};
  if (slot.idle) task_.gate.sampling.rule = ReplaySampling::Rule::none;
  slot_.sampled = !task_.gate.is_open();
  if (fused_ && !slot.idle) launch_.largest = &pool.state(slot)->largest[kMatrixD];
  task_.mode = fused_ ? CheckMode::fused_scan : CheckMode::scan;
  if (options.level != CheckLevel::verify) return;
  slot_.verified = true;
  task_.repair = options.repair;
  task_.samples = sample_count(gemm.problem);
  task_.seed = {static_cast<uint32_t>(options.seed),
                slot.captured() ? &pool.state(slot)->scans : nullptr};
  task_.tolerance = checksum_tolerance(with_column_major_d(gemm.problem), arithmetic_);
  const bool has_f32_checksums = prepare_f32_checksums(plan, options);
  const bool wants_f64 = !checksum_ && has_checksums(gemm.problem);
  const bool refreshes = checksum_ && checksum_->refreshes_before_call();
  task_.always_before = refreshes || (wants_f64 && slot.captured());
  lease_scratch(options);
  const bool has_f64_memory = task_.f64_sums != nullptr;
  if (has_f32_checksums) {
    // If the sample fails, the f64 checksums must rule out that an input changed during the call.
    task_.mode = options.also_sample && has_f64_memory ? CheckMode::f32_checksums_and_sample
                                                       : CheckMode::f32_checksums;
  } else if (wants_f64 && has_f64_memory) {
    task_.mode = CheckMode::f64_checksums;
    task_.compared_elsewhere = !slot.captured() && task_.gate.is_open() && F64Kernels::suit(gemm);
    if (task_.compared_elsewhere) f64_kernels_.emplace(site(), gemm, task_);
  } else if (wants_f64 && prepare_slices(options)) {
    task_.mode = CheckMode::sliced_checksums;
    task_.compared_elsewhere = task_.has_fingerprint = true;
  } else {
    if (has_checksums(gemm.problem) && !slot.idle) {
      say_once(
          "the checks have no room for the checksums of some product, and so recompute only a "
          "sample of it; raise TRUEGEMM_GPU_CHECK_MB");
    }
    task_.mode = fused_ ? CheckMode::fused_scan_and_sample : CheckMode::scan_and_sample;
  }
}

GpuProductCheck::~GpuProductCheck() {
  if (allocated_ != nullptr) pool_.gpu().free_async(allocated_, launch_.stream);
}

ChecksumSite GpuProductCheck::site() const {
  return {pool_.gpu(), launch_.stream, pool_.state(slot_), pool_.shared_state()};
}

CheckMemory::Lease GpuProductCheck::lease(CheckMemory& memory, int64_t bytes) const {
  return slot_.idle ? CheckMemory::Lease() : memory.lease(slot_.stream_key, bytes, slot_.graph);
}

bool GpuProductCheck::prepare_f32_checksums(const Plan& plan, const CheckOptions& options) {
  const bool sampled = !slot_.captured() && reads_stored_d(plan, options.seed);
  // A budget leaves out nearly all replays, and each kernel costs time even then. The f64 checksums
  // are slower, but take only two kernels.
  if (options.replays.budgeted && !F32Checksum::can_be_short(gemm_)) return false;
  F32Checksum::Sources sources = F32Checksum::possible(gemm_);
  sources.fused = sources.fused && fused_;
  sources.stored = sources.stored && (!sources.fused || sampled);
  if (!sources.fused && !sources.stored) return false;

  checksum_.emplace(site(), gemm_, task_.tolerance, sources);
  const Seed seed = choose_sums_of_a(options);
  if (may_overlap(options) && checksum_->has_fused_sums()) {
    const SummedInputs inputs = plan.summed_inputs(gemm_.operands, checksum_->remembers());
    // A plan sums a single input as it has loaded it, which cannot show a wrong load. So the calls
    // that read the stored D read that input, too.
    if (inputs == SummedInputs::both || (inputs != SummedInputs::none && !sampled))
      checksum_->sum_inputs_in_plan(inputs);
  }
  const double input_bytes = checksum_->bytes_before_call();
  const bool defers =
      may_overlap(options) && !slot_.captured() && input_bytes >= kFewestBytesToDefer;
  if (defers) checksum_->sum_b_after_call();
  const int64_t bytes = checksum_->floats() * int64_t{sizeof(float)};
  vectors_ = lease(pool_.vectors(), bytes);
  if (vectors_.data == nullptr) {
    // A captured call keeps its kernels, unless no capture of it could ever have the memory.
    if (!slot_.captured() || bytes > pool_.vectors().bytes_for_graphs()) checksum_.reset();
    return false;
  }
  slot_.vectors = vectors_.region;
  checksum_->place(reinterpret_cast<float*>(vectors_.data), seed, task_);
  // A probe would take the side stream's blocks for a cotenant.
  const SideStream* const side = pool_.side_stream(vectors_.region);
  if (defers && side != nullptr && launch_.marks.slots == nullptr &&
      gains_from_side_stream(gemm_.problem, input_bytes) && pool_.gpu().is_current()) {
    checksum_->sum_inputs_beside_call(*side);
  }
  checksum_task_ = checksum_->task();
  launch_.checksum = checksum_->fused();
  task_.has_fingerprint = checksum_->has_fingerprint();
  return true;
}

bool GpuProductCheck::prepare_slices(const CheckOptions& options) {
  // The inputs are summed after the call, and not all the kernels follow the sampling of replays.
  if (!options.may_overlap || options.replays.rule != ReplaySampling::Rule::all) return false;
  // This leaves room for the checks of other streams and graphs.
  constexpr int64_t kShare = 4;
  std::optional<SlicedChecksum> planned = SlicedChecksum::plan(
      site(), gemm_,
      {pool_.vectors().bytes() / kShare, slot_.captured() ? 0 : pool_.scratch().bytes() / kShare});
  if (!planned) return false;
  const bool in_f64 = planned->in_f64();
  CheckMemory::Lease& memory = in_f64 ? scratch_ : vectors_;
  memory = lease(in_f64 ? pool_.scratch() : pool_.vectors(), planned->bytes());
  if (memory.data != nullptr) {
    (in_f64 ? slot_.scratch : slot_.vectors) = memory.region;
    planned->place(memory.data, task_);
  }
  if (memory.data != nullptr || slot_.captured()) slices_.emplace(*planned);
  return memory.data != nullptr;
}

// Only sums from before the call can prove that no element of an input changed during it. So the
// inputs are summed first in a problem's first calls, and in all calls after a wrong result or a
// changed input. A captured call is exempt, because every capture must get the same nodes.
bool GpuProductCheck::may_overlap(const CheckOptions& options) const {
  return options.may_overlap &&
         (slot_.captured() || (!options.also_sample && !pool_.saw_wrong_result_or_race()));
}

Seed GpuProductCheck::choose_sums_of_a(const CheckOptions& options) {
  const Problem& p = gemm_.problem;
  WeightTable::Place place;
  if (slot_.captured() && F32Checksum::has_few_columns(p) &&
      pool_.weights().suits_graphs(checksum_->weight_key())) {
    if (!slot_.idle) {
      place = pool_.weights().find_for_graph(checksum_->weight_key(), p.k, slot_.stream_key.capture,
                                             slot_.graph);
    }
    if (place.header == nullptr && !slot_.idle) {
      say_once(
          "the checks have no room to remember more weights, and so will be slower; raise "
          "TRUEGEMM_GPU_CHECK_MB");
    }
    checksum_->use_remembered(place.header, true);
  } else if (!slot_.captured() && F32Checksum::can_remember(p)) {
    slot_.watched = checksum_->weight_key();
    place = pool_.weights().find_if_constant(slot_.watched, p.k);
    if (options.also_sample) place = {};
    place.header != nullptr ? checksum_->use_remembered(place.header, false) : checksum_->watch_a();
  }
  return place.header != nullptr ? Seed{place.seed, &place.header->renewals} : task_.seed;
}

// Leases memory for the vectors of the f64 checksums and for a copy of C. If there is no room for
// both, it takes the vectors alone, or failing that the copy alone.
void GpuProductCheck::lease_scratch(const CheckOptions& options) {
  const Problem p = with_column_major_d(gemm_.problem);
  const int64_t f64_bytes =
      round_up<int64_t>(F64Layout::offset(p, F64Layout::kVectors) * sizeof(F64Sum), 256);
  int64_t c_bytes = overwrites_c(gemm_) ? packed_c_bytes(p) : 0;
  if (c_bytes > options.copy_limit && !options.must_copy) c_bytes = 0;
  const auto take = [&](int64_t f64_sums, int64_t c) {
    scratch_ = lease(pool_.scratch(), f64_sums + c);
    if (scratch_.data == nullptr) return false;
    slot_.scratch = scratch_.region;
    if (f64_sums > 0) task_.f64_sums = reinterpret_cast<F64Sum*>(scratch_.data);
    if (c > 0) task_.c_copy = scratch_.data + f64_sums;
    return true;
  };
  bool leased = take(f64_bytes, c_bytes);
  if (!leased && c_bytes > 0) leased = take(f64_bytes, 0);
  if (!leased && c_bytes > 0) take(0, c_bytes);
  // A captured call must not allocate, because such a graph could be instantiated only once.
  if (c_bytes > 0 && task_.c_copy == nullptr && options.must_copy && !slot_.captured())
    task_.c_copy = allocated_ = pool_.gpu().allocate_async(c_bytes, launch_.stream);
}

Status GpuProductCheck::enqueue_before() {
  if (checksum_) TG_TRY(checksum_->sum_a_and_addends());
  if (f64_kernels_) TG_TRY(f64_kernels_->sum_inputs());
  if (slices_) TG_TRY(slices_->take_fingerprint());
  TG_TRY(pool_.scan_before_call(slot_, gemm_, launch_.stream, task_, checksum_task()));
  return checksum_ ? checksum_->sum_b() : Status();
}

Status GpuProductCheck::enqueue_after() const {
  if (checksum_) TG_TRY(checksum_->sum_output());
  if (f64_kernels_) TG_TRY(f64_kernels_->compare_output());
  if (slices_) TG_TRY(slices_->compare_slices());
  return pool_.scan_after_call(slot_, gemm_, arithmetic_, launch_.stream, task_, checksum_task());
}

void GpuProductCheck::before(LaunchContext& launch) {
  launch = launch_;
  enqueued_ = enqueue_before();
}

CheckResult GpuProductCheck::after(const Status& ran) {
  const Status enqueued = ran.ok() && enqueued_.ok() ? enqueue_after() : enqueued_;
  if (slot_.idle) return ran.ok() ? CheckResult{Verdict{if_idle_}} : CheckResult();
  CheckResult result{.pending = PendingVerdict{&pool_, slot_}};
  // The sampler has already paid for every replay of a captured call.
  if (slot_.verified && !slot_.captured())
    result.pending->budget_ns = predicted_ns(pool_.gpu(), gemm_.problem.bytes());
  if (ran.ok() && enqueued.ok()) return result;

  if (ran.ok()) {
    say_once(text("a GPU call was not checked: {}", enqueued.message()));
    result.verdict = {Coverage::no_gpu_support};
  }
  result.pending->abandoned = true;
  // If this launch fails too, the slot never reports, and so is never used again.
  result.stream_is_broken = !pool_.abandon(slot_, launch_.stream, task_).ok();
  if (result.stream_is_broken) result.pending.reset();
  return result;
}

Operation GpuProductCheck::operation() const {
  Gemm gemm = gemm_;
  if (overwrites_c(gemm_)) gemm.operands.c = task_.c_copy;
  return gemm;
}

double GpuProductCheck::predicted_ns(const Device& gpu, double operand_bytes) {
  constexpr int kLaunches = 5;
  constexpr double kLaunchNs = 4000;
  constexpr double kShareOfPeak = 0.6;
  return kLaunches * kLaunchNs + operand_bytes / (kShareOfPeak * gpu.properties().bytes_per_ns);
}

double GpuProductCheck::predicted_replay_ns(const Device& gpu, double operand_bytes) {
  constexpr double kStepsNs = 50'000;
  constexpr double kShareOfPeak = 0.025;
  return kStepsNs + operand_bytes / (kShareOfPeak * gpu.properties().bytes_per_ns);
}

}  // namespace tg
