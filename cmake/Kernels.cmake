# Builds libtruegemm_cuda.so, which holds each .cu file as a fatbin. The host code loads those
# through the driver, so nothing links against CUDA, and the build needs only nvcc from the toolkit.

set(TRUEGEMM_PORTABLE_KERNELS
    check/gpu/scan check/gpu/f32_checksum check/gpu/f64_kernels check/gpu/sliced_checksum
    check/gpu/stopwatch check/gpu/tensor_scan check/gpu/routines/kernel check/operators/scan
    backends/general/general backends/reference/reference measure/kernels select/adapt/probe)
set(TRUEGEMM_HOPPER_KERNELS
    backends/hopper/gemm backends/hopper/fixup backends/hopper/repack backends/hopper/narrow/gemm
    backends/hopper/narrow/clustered backends/hopper/direct/gemm backends/hopper/split/inputs
    backends/hopper/split/gemm backends/hopper/split/plain backends/hopper/split/lock)

# Machine code for the data-centre GPUs, and PTX for all others. A shorter list builds faster.
set(TRUEGEMM_GPU_CODES compute_75 sm_80 sm_90 sm_100 CACHE STRING "What nvcc compiles the kernels to")
foreach(code IN LISTS TRUEGEMM_GPU_CODES)
  string(REPLACE sm_ compute_ architecture ${code})
  list(APPEND portable_targets -gencode=arch=${architecture},code=${code})
endforeach()
set(hopper_targets -gencode=arch=compute_90a,code=sm_90a)

set(nvcc_flags -std=c++20 -O3 -lineinfo --expt-relaxed-constexpr -ccbin ${CMAKE_CXX_COMPILER}
               -I${PROJECT_SOURCE_DIR}/src)
if(TRUEGEMM_WERROR)
  list(APPEND nvcc_flags -Werror all-warnings)
endif()

# NVTX is headers only, and comes with the toolkit. Without it there are no ranges.
get_filename_component(nvcc_dir ${TRUEGEMM_NVCC} DIRECTORY)
find_path(TRUEGEMM_NVTX_DIR nvtx3/nvToolsExt.h HINTS ${nvcc_dir}/../include)
if(TRUEGEMM_NVTX_DIR)
  cmake_language(DEFER CALL set_source_files_properties src/platform/nvtx.cpp DIRECTORY src
                 PROPERTIES COMPILE_OPTIONS -isystem${TRUEGEMM_NVTX_DIR})
endif()

set(kernel_dir ${PROJECT_BINARY_DIR}/kernels)
file(MAKE_DIRECTORY ${kernel_dir})
foreach(kernel IN LISTS TRUEGEMM_HOPPER_KERNELS TRUEGEMM_PORTABLE_KERNELS)
  string(MAKE_C_IDENTIFIER ${kernel} name)
  set(fatbin ${kernel_dir}/${name}.fatbin)
  set(hopper_only 0)
  set(targets ${portable_targets})
  if(kernel IN_LIST TRUEGEMM_HOPPER_KERNELS)
    set(hopper_only 1)
    set(targets ${hopper_targets})
  endif()
  add_custom_command(
    OUTPUT ${fatbin}
    COMMAND ${TRUEGEMM_NVCC} ${nvcc_flags} ${targets} --fatbin -MD -MF ${fatbin}.d -o ${fatbin}
            ${PROJECT_SOURCE_DIR}/src/${kernel}.cu
    DEPFILE ${fatbin}.d
    COMMENT "Building CUDA kernels ${kernel}.cu"
    VERBATIM)
  list(APPEND fatbins ${fatbin})
  string(APPEND EMBEDDED "TG_EMBED(${name}, \"${fatbin}\")\n")
  string(APPEND ROWS "{${name}, ${hopper_only}}, ")
endforeach()

configure_file(${PROJECT_SOURCE_DIR}/src/platform/kernel_images.cpp.in
               ${kernel_dir}/kernel_images.cpp @ONLY)
# A compiler cache may not see the files that .incbin reads, and would then keep old kernels. So the
# source also includes a header with their checksums.
add_custom_command(
  OUTPUT ${kernel_dir}/kernel_sums.h
  COMMAND ${CMAKE_COMMAND} -E sha256sum ${fatbins} | sed "s:^:// :" > ${kernel_dir}/kernel_sums.h
  DEPENDS ${fatbins}
  COMMENT "Summing the CUDA kernels"
  VERBATIM)
set_source_files_properties(${kernel_dir}/kernel_images.cpp PROPERTIES OBJECT_DEPENDS
                                                                       ${kernel_dir}/kernel_sums.h)
add_library(truegemm_cuda MODULE ${kernel_dir}/kernel_images.cpp)
target_link_libraries(truegemm_cuda PRIVATE truegemm_options)
