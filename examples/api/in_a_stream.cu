// A checked bf16 product on the GPU, queued in a stream of the program's own.
#include <cuda_bf16.h>

#include <iostream>
#include <truegemm/truegemm.hpp>

#include "device_array.cuh"

int main() try {
  constexpr int kSide = 1024;
  const DeviceArray<nv_bfloat16> a(std::vector(kSide * kSide, __float2bfloat16(0.5)));
  const DeviceArray<nv_bfloat16> b(std::vector(kSide * kSide, __float2bfloat16(0.25)));
  const DeviceArray<nv_bfloat16> d(kSide * kSide);
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreate(&stream));

  truegemm_problem problem = truegemm_default_problem();
  problem.m = problem.n = problem.k = kSide;
  problem.memory = TRUEGEMM_DEVICE;
  problem.a.type = problem.b.type = problem.d.type = TRUEGEMM_BF16;
  truegemm_options options = truegemm_default_options();
  options.checks = TRUEGEMM_CHECKS_VERIFY;
  const truegemm::Plan plan(problem, options);
  const DeviceArray<char> workspace(plan.workspace_bytes());

  truegemm_arguments arguments = truegemm_default_arguments();
  arguments.a = a.data();
  arguments.b = b.data();
  arguments.d = d.data();
  arguments.stream = stream;
  arguments.workspace = workspace.data();
  arguments.workspace_bytes = workspace.bytes();
  plan.launch(arguments);

  // The launch has returned at once, and its verdict comes later.
  check_cuda(cudaStreamSynchronize(stream));
  truegemm::check(truegemm_drain(10));
  while (const auto finding = truegemm::poll_finding()) std::cout << finding->message << '\n';
  std::cout << "d[0] = " << __bfloat162float(d.read()[0]) << '\n';
  check_cuda(cudaStreamDestroy(stream));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
