# Libraries and programs for the system tests. mkl_client.c and mpi_client.c are built by their tests.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(-Wall -Wextra $<$<BOOL:${TRUEGEMM_WERROR}>:-Werror>)

add_library(faulty_blas SHARED faulty_blas.cpp)
add_library(faulty_cublas SHARED faulty_cublas.cpp)
add_library(stand_in_cublas SHARED stand_in_cublas.cpp)

add_executable(blas_client blas_client.cpp)
target_link_libraries(blas_client PRIVATE faulty_blas pthread)
add_executable(soak soak.cpp)
target_link_libraries(soak PRIVATE faulty_blas pthread)
add_executable(cublas_client cublas_client.cpp)
target_link_libraries(cublas_client PRIVATE stand_in_cublas)
add_executable(api_client api_client.c)
target_compile_options(api_client PRIVATE -std=c99 -pedantic)
target_link_libraries(api_client PRIVATE truegemm)
add_executable(dlsym_client dlsym_client.c)
add_library(dlsym_wrapper SHARED dlsym_client.c)
target_compile_definitions(dlsym_wrapper PRIVATE AS_LIBRARY)
target_link_libraries(dlsym_client PRIVATE ${CMAKE_DL_LIBS})

add_custom_target(test_programs)
add_dependencies(test_programs blas_client cublas_client api_client faulty_cublas soak dlsym_client
                 dlsym_wrapper)

if(TRUEGEMM_NVTX_DIR)
  add_library(nvtx_tool MODULE nvtx_tool.c)
  target_include_directories(nvtx_tool SYSTEM PRIVATE ${TRUEGEMM_NVTX_DIR})
  add_dependencies(test_programs nvtx_tool)
endif()
