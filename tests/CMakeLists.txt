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

# ThreadSanitizer runs only the unit tests whose names say that they use threads. A program of just
# those spares it nearly half of the build.
if(TRUEGEMM_SANITIZED)
  add_executable(thread_tests EXCLUDE_FROM_ALL support/property.cpp support/trial.cpp
                              ../src/bench/case.cpp ../src/bench/type_names.cpp)
  get_target_property(unit_sources unit_tests SOURCES)
  foreach(source IN LISTS unit_sources)
    file(STRINGS ${source} thread_tests REGEX "^TEST.*Thread")
    if(thread_tests)
      target_sources(thread_tests PRIVATE ${source})
    endif()
  endforeach()
  target_include_directories(thread_tests PRIVATE .)
  target_link_libraries(thread_tests PRIVATE truegemm_internal GTest::gtest_main rapidcheck)
  truegemm_precompile(thread_tests <gtest/gtest.h>)
endif()

if(TRUEGEMM_NVCC)
  get_filename_component(nvcc_dir ${TRUEGEMM_NVCC} DIRECTORY)
  target_include_directories(unit_tests SYSTEM PRIVATE ${nvcc_dir}/../include)
endif()
