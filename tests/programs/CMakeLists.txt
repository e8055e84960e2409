# Libraries and programs for the system tests. The tests build those for MKL and MPI.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(-Wall -Wextra $<$<BOOL:${TRUEGEMM_WERROR}>:-Werror>)

add_library(faulty_blas SHARED faulty_blas.cpp)
add_library(faulty_lapack SHARED faulty_lapack.cpp)
target_link_libraries(faulty_lapack PRIVATE truegemm_internal)
target_link_options(faulty_lapack PRIVATE LINKER:--exclude-libs,ALL)
add_library(faulty_cublas SHARED faulty_cublas.cpp)
add_library(faulty_cublas_alone SHARED faulty_cublas.cpp)
target_compile_definitions(faulty_cublas_alone PRIVATE STANDS_ALONE)
add_library(faulty_cublaslt SHARED faulty_cublaslt.cpp)
add_library(faulty_gpu_routines SHARED faulty_gpu_routines.cpp)
target_link_libraries(faulty_gpu_routines PRIVATE truegemm_internal)
target_link_options(faulty_gpu_routines PRIVATE LINKER:--exclude-libs,ALL)
add_library(bad_core SHARED bad_core.c)
add_library(stand_in_cublas SHARED stand_in_cublas.cpp)

# It has a folder of its own, so that no other test can take it for the real driver.
add_library(stand_in_cuda SHARED stand_in_cuda.cpp fatbin.cpp)
add_library(nvidia-ml SHARED stand_in_nvml.c)
set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda)
set_target_properties(
  stand_in_cuda nvidia-ml PROPERTIES SOVERSION 1
                           LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in_driver)

add_executable(blas_client blas_client.cpp)
target_link_libraries(blas_client PRIVATE faulty_blas pthread)
add_executable(convention_client convention_client.c)
target_link_libraries(convention_client PRIVATE faulty_blas ${CMAKE_DL_LIBS})
add_executable(many_calls many_calls.cpp)
target_link_libraries(many_calls PRIVATE faulty_blas pthread)
add_executable(cublas_client cublas_client.cpp)
target_link_libraries(cublas_client PRIVATE stand_in_cublas)
add_executable(gpu_client gpu_client.cpp)
target_link_libraries(gpu_client PRIVATE stand_in_cublas stand_in_cuda)
# It finds the GPU kernels as the command does, and so lies beside it.
add_executable(gpu_routines_client gpu_routines_client.cpp)
target_link_libraries(gpu_routines_client PRIVATE truegemm_bench)
set_target_properties(gpu_routines_client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_executable(api_client api_client.c)
target_compile_options(api_client PRIVATE -std=c99 -pedantic)
target_link_libraries(api_client PRIVATE truegemm)
add_executable(dlsym_client dlsym_client.c)
add_library(dlsym_wrapper SHARED dlsym_client.c)
target_compile_definitions(dlsym_wrapper PRIVATE AS_LIBRARY)
target_link_libraries(dlsym_client PRIVATE ${CMAKE_DL_LIBS})

add_library(hooked_blas SHARED hooked_blas.c)
add_executable(host_client host_client.cpp)
target_link_libraries(host_client PRIVATE hooked_blas pthread)

add_custom_target(test_programs)
add_dependencies(test_programs blas_client cublas_client api_client faulty_cublas many_calls
                 dlsym_client dlsym_wrapper faulty_cublas_alone bad_core gpu_client host_client
                 faulty_cublaslt faulty_lapack nvidia-ml convention_client faulty_gpu_routines
                 gpu_routines_client)

if(TRUEGEMM_NVTX_DIR)
  add_library(nvtx_tool MODULE nvtx_tool.c)
  target_include_directories(nvtx_tool SYSTEM PRIVATE ${TRUEGEMM_NVTX_DIR})
  add_dependencies(test_programs nvtx_tool)
endif()
