// Stands between a program and the real cuBLAS and cuSOLVER, and makes the routines that are not
// products go wrong. It waits for the GPU, and then changes the last matrix of the batch.
//
//   FAULT  `element` changes one output element by 1%, `gross` by 50%, and `nan` makes it NaN. It
//   is
//          read at each call.
#include <atomic>

#include "../support/spoil_output.h"
#include "intercept/gpu_routine_reader.h"
#include "intercept/preload/enter.h"

namespace tg {
namespace {

void* real_function(const char* name) {
  static const Library library = *Library::open("libcusolver.so.12");  // It depends on cuBLAS.
  return library.address_of(name);
}

void copy(void* to, const void* from, size_t bytes) {
  static const Library driver = *Library::open("libcuda.so.1");
  auto* const synchronize = driver.find<int()>("cuCtxSynchronize");
  synchronize();
  driver.find<int(void*, const void*, size_t)>("cuMemcpy")(to, from, bytes);
  synchronize();
}

void spoil(const RoutineCall& call, double share) {
  static std::atomic<uint64_t> calls = 0;
  TensorView view = call.outputs().front().view;
  void* on_gpu = const_cast<void*>(view.data);
  if (call.batched)
    copy(static_cast<void*>(&on_gpu), static_cast<void**>(on_gpu) + call.batch - 1, sizeof on_gpu);
  std::vector<char> bytes(extent(view.layout, view.rows, view.cols, 1) * size_of(call.type));
  view.layout.indirect = false;
  view.data = bytes.data();
  copy(bytes.data(), on_gpu, bytes.size());
  testing::spoil_matrix(view, ++calls, share);
  copy(on_gpu, bytes.data(), bytes.size());
}

[[gnu::noinline]] uint64_t run(SymbolIndex index, TG_WORDS(uint64_t)) {
  // The libraries call each other's routines, and those calls stay right.
  static thread_local int depth = 0;
  const Symbol& symbol = kSymbols[static_cast<size_t>(index)];
  truegemm_frame frame{.function = real_function(symbol.name), .words = {TG_WORDS()}};
  ++depth;
  forward_frame(frame);
  const char* const variable = std::getenv("FAULT");
  const std::string_view fault = variable != nullptr ? variable : "";
  const RoutineCall call = read_gpu_call(Arguments(frame), symbol).call;
  if (--depth == 0 && !fault.empty() && !call.empty()) {
    const double share = fault == "gross" ? 0.5 : 0.01;
    spoil(call, fault == "nan" ? NAN : share);
  }
  return frame.result[0];
}

}  // namespace
}  // namespace tg

#pragma GCC visibility push(default)
#define DEFINE(name, ...)                              \
  extern "C" uint64_t name(TG_WORDS(uint64_t)) {       \
    return tg::run(tg::SymbolIndex::name, TG_WORDS()); \
  }
TG_ALL_GPU_ROUTINES(DEFINE)

// truegemm looks these up in the library that it forwards to, or that it diagnoses.
#define FORWARD(name)                                                   \
  extern "C" uint64_t name(TG_WORDS(uint64_t)) {                        \
    return tg::call_with_frame<uint64_t>(                               \
        {.function = tg::real_function(#name), .words = {TG_WORDS()}}); \
  }
FORWARD(cublasGetStream_v2)
FORWARD(cublasGetPointerMode_v2)
FORWARD(cublasGetMathMode)
FORWARD(cublasGetProperty)
FORWARD(cusolverGetProperty)
FORWARD(cusolverDnCreate)
FORWARD(cusolverDnSetStream)
FORWARD(cusolverDnGetStream)
FORWARD(cusolverDnXgetrf_bufferSize)
FORWARD(cusolverDnXpotrf_bufferSize)
#pragma GCC visibility pop
