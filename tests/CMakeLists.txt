# `ninja tests` builds all of these; scripts/test runs them.
find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
add_subdirectory(programs)
add_subdirectory(fuzz)

add_library(test_support STATIC support/property.cpp support/trial.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC truegemm_bench GTest::gtest_main PRIVATE rapidcheck)
if(NOT TRUEGEMM_SANITIZED)
  target_compile_options(test_support PUBLIC -O1)
endif()

add_custom_target(tests)
add_dependencies(tests truegemm truegemm_preload truegemm_cli test_programs benchmarks)

foreach(suite unit gpu)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  add_executable(${suite}_tests ${sources})
  target_link_libraries(${suite}_tests PRIVATE test_support)
  truegemm_precompile(${suite}_tests <gtest/gtest.h>)
  add_dependencies(tests ${suite}_tests)
endforeach()
target_link_libraries(unit_tests PRIVATE stand_in_cublas parsers)

if(TRUEGEMM_NVCC)
  get_filename_component(nvcc_dir ${TRUEGEMM_NVCC} DIRECTORY)
  target_include_directories(unit_tests SYSTEM PRIVATE ${nvcc_dir}/../include)
endif()
