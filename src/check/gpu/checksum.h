// The GPU's screen for wrong results: x D against alpha (x A) B + beta x C + x bias, for the x of
// core/probe.h. A backend with fused checks supplies x (A B) instead, and D is not read again.
#pragma once

#include "check/gpu/weigh_params.h"
#include "platform/gpu.h"

namespace tg {

// For a problem with D column-major.
ScreenTolerance screen_tolerance(const Problem& problem);

// The fast form, in f32. wide.cuh has the one for all that this cannot do.
class GpuChecksum {
 public:
  // Which sums of the result are taken.
  struct Sources {
    bool fused = false;
    bool stored = false;
  };

  static Sources possible(const Gemm& gemm);

  GpuChecksum(const Gpu& gpu, const Gemm& gemm, Sources sources, ScanState* state);

  // Zeroed device memory that it needs.
  int64_t floats() const { return lay_out(nullptr); }
  void place(float* memory, const Seed& seed);

  Probe probe() const { return {vectors_.fused, seed_}; }

  const Sums& product() const { return vectors_.product; }

  // Reads the inputs. Only so can one that changes during the call be told from a wrong result.
  Status before_call(cuda::Stream stream) const;
  // Leaves its suspects in the state.
  Status after_call(cuda::Stream stream) const;

 private:
  struct Vectors {
    Sums a, product, fused, stored, c, bias;
  };

  // Returns how many floats they take.
  int64_t lay_out(float* memory, Vectors* vectors = nullptr) const;
  // Sums each column of an operand whose rows run along `terms`.
  WeighJob columns_of(const Operand& operand, const void* data, Axis terms, Axis sums,
                      const Sums& out, Matrix matrix = kMatrices) const;
  Status weigh(std::initializer_list<WeighJob> jobs, cuda::Stream stream,
               bool overlap = true) const;

  const Gpu& gpu_;
  Gemm gemm_;  // With D column-major.
  bool swapped_;
  Sources sources_;
  ScanState* state_;
  Vectors vectors_;
  Seed seed_;
};

}  // namespace tg
