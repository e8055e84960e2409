cmake_minimum_required(VERSION 3.25)
project(truegemm VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Fast, checked and explainable matrix multiplies for unmodified programs")

option(TRUEGEMM_CUDA "Build the GPU kernels, if nvcc 13 or later is found" ON)
option(TRUEGEMM_PYTHON "Build the Python package, which needs nanobind" OFF)
option(TRUEGEMM_TESTS "Offer the `tests` target" ${PROJECT_IS_TOP_LEVEL})
option(TRUEGEMM_WERROR "Treat warnings as errors" OFF)
option(TRUEGEMM_SANITIZED "Optimise only the files where that saves a sanitizer time" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# The default would be lib64 or Debian's multiarch folder, depending on a prefix that may be given
# only at install time.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where the libraries go, under the prefix")
include(GNUInstallDirs)

# Only minizip and zlib are linked, into the command alone. Of the others, the headers are enough.
foreach(header hwy/highway.h fmt/core.h CLI/CLI.hpp nlohmann/json.hpp libfccp/csv.h minizip/unzip.h
               zlib.h)
  string(MAKE_C_IDENTIFIER ${header} name)
  find_path(TRUEGEMM_DIR_${name} ${header})
  # pip's users expect a build to fetch what it needs, and these are not on PyPI.
  if(SKBUILD AND NOT TRUEGEMM_DIR_${name})
    set(fetched ${PROJECT_BINARY_DIR}/headers)
    if(NOT EXISTS ${fetched}/usr)
      execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/headers ${fetched})
    endif()
    find_path(TRUEGEMM_DIR_${name} ${header} PATHS ${fetched}/usr/include)
  endif()
  if(NOT TRUEGEMM_DIR_${name})
    message(FATAL_ERROR "${header} is missing. On Debian or Ubuntu, install libhwy-dev, "
                        "libfmt-dev, libcli11-dev, nlohmann-json3-dev, libfccp-dev, "
                        "libminizip-dev and zlib1g-dev.")
  endif()
  list(APPEND header_dirs ${TRUEGEMM_DIR_${name}})
endforeach()
list(REMOVE_DUPLICATES header_dirs)
list(TRANSFORM header_dirs APPEND /../lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu OUTPUT_VARIABLE lib_dirs)
foreach(library minizip z)
  find_library(TRUEGEMM_LIB_${library} NAMES lib${library}.a ${library} HINTS ${lib_dirs} REQUIRED)
endforeach()

add_library(truegemm_options INTERFACE)
target_include_directories(truegemm_options INTERFACE src include)
target_include_directories(truegemm_options SYSTEM INTERFACE ${header_dirs})
target_compile_definitions(truegemm_options INTERFACE TG_VERSION="${PROJECT_VERSION}")
target_compile_options(
  truegemm_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                             -fno-semantic-interposition $<$<BOOL:${TRUEGEMM_WERROR}>:-Werror>)
# Our libraries are loaded into other programs, so they link the C++ runtime statically.
target_link_options(truegemm_options INTERFACE -static-libstdc++ -static-libgcc LINKER:--as-needed)

function(is_cuda_13_or_later verdict nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE version)
  if(NOT version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 13)
    set(${verdict} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(TRUEGEMM_CUDA)
  find_program(TRUEGEMM_NVCC nvcc PATHS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin
               VALIDATOR is_cuda_13_or_later)
endif()
if(TRUEGEMM_CUDA AND TRUEGEMM_NVCC)
  include(cmake/Kernels.cmake)
else()
  message(STATUS "Building without GPU kernels: GPU calls will be forwarded and counted")
endif()

include(cmake/Precompile.cmake)
include(cmake/Simd.cmake)
add_subdirectory(src)
if(TRUEGEMM_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)

if(TRUEGEMM_TESTS)
  enable_testing()
  add_subdirectory(benchmarks EXCLUDE_FROM_ALL)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()
