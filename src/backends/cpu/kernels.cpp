#include "backends/cpu/kernels.h"

#include <type_traits>

namespace tg::cpu {

extern const BothTypes<MultiplyKernels> kMultiply_portable, kMultiply_avx2, kMultiply_avx512;
extern const BothTypes<LineKernels> kLines_portable, kLines_avx2, kLines_avx512;

namespace {

template <typename T, template <typename> typename Kernels>
const Kernels<T>& of_type(const BothTypes<Kernels>& both) {
  if constexpr (std::is_same_v<T, float>) {
    return both.f32;
  } else {
    return both.f64;
  }
}

}  // namespace

template <typename T>
const MultiplyKernels<T>& multiply_kernels([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa != Isa::portable)
    return of_type<T>(isa == Isa::avx512 ? kMultiply_avx512 : kMultiply_avx2);
#endif
  return of_type<T>(kMultiply_portable);
}

template <typename T>
const LineKernels<T>& line_kernels([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  if (isa != Isa::portable) return of_type<T>(isa == Isa::avx512 ? kLines_avx512 : kLines_avx2);
#endif
  return of_type<T>(kLines_portable);
}

template const MultiplyKernels<float>& multiply_kernels(Isa);
template const MultiplyKernels<double>& multiply_kernels(Isa);
template const LineKernels<float>& line_kernels(Isa);
template const LineKernels<double>& line_kernels(Isa);

}  // namespace tg::cpu
