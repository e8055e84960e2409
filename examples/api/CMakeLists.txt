# A project of its own, which uses an installed truegemm:
#
#   cmake -S examples/api -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build-examples
cmake_minimum_required(VERSION 3.25)
project(truegemm_examples LANGUAGES C CXX)

find_package(truegemm 0.1 REQUIRED)

add_executable(multiply multiply.c)
target_link_libraries(multiply PRIVATE truegemm::truegemm)

add_executable(checked_plan checked_plan.cpp)
target_compile_features(checked_plan PRIVATE cxx_std_17)
target_link_libraries(checked_plan PRIVATE truegemm::truegemm)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "The oldest that CUDA 13 has, with PTX for the rest")
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)

  add_executable(in_a_stream in_a_stream.cu)
  target_link_libraries(in_a_stream PRIVATE truegemm::truegemm)

  if(TARGET CUDA::cublasLt)
    add_executable(from_cublaslt from_cublaslt.cu)
    target_link_libraries(from_cublaslt PRIVATE truegemm::truegemm CUDA::cublasLt)
  endif()
endif()
