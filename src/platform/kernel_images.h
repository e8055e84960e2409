// The interface of libtruegemm_cuda.so, which holds compiled kernels and nothing else.
#pragma once

extern "C" {

struct truegemm_kernel_image {
  const void* fatbin;  // Null ends the list.
  int hopper_only;
};

// Kernel parameters are not a stable interface, so the versions must match exactly.
const truegemm_kernel_image* truegemm_kernel_images(const char** version);
}
