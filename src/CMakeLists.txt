# truegemm_internal is all the code of libtruegemm.so. The command and the tests link it statically,
# to reach the symbols that the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     core/*.cpp platform/*.cpp backends/*.cpp check/*.cpp measure/*.cpp record/*.cpp select/*.cpp
     runtime/*.cpp api/*.cpp intercept/*.cpp)
list(FILTER sources EXCLUDE REGEX "^intercept/preload/")
set(simd_sources ${sources})
list(FILTER simd_sources INCLUDE REGEX "_simd\\.cpp$")
list(REMOVE_ITEM sources ${simd_sources})

add_library(truegemm_internal STATIC ${sources})
target_link_libraries(truegemm_internal PUBLIC truegemm_options ${CMAKE_DL_LIBS} pthread)
truegemm_precompile(truegemm_internal)
foreach(source IN LISTS simd_sources)
  truegemm_add_simd(truegemm_internal ${source})
endforeach()

if(TRUEGEMM_SANITIZED)
  # The SIMD kernels would take minutes to instrument if they were optimised. These two files
  # compile quickly, and the statistical tests spend most of their time in them. GCC crashes on a
  # precompiled header of another level.
  set_source_files_properties(backends/reference/exact.cpp check/host/long_sum.cpp
                              PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
else()
  # -O3 would copy every loop for a stride of 1, which doubles the code and slows small products.
  set_source_files_properties(backends/cpu/multiply_simd.cpp PROPERTIES COMPILE_OPTIONS -O2)
endif()

file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(platform/library.cpp PROPERTIES COMPILE_DEFINITIONS
                                                            TG_LIB_FROM_BIN="${lib_from_bin}")

# The library is never unloaded (-z nodelete), because it has a thread and exit handlers.
add_library(truegemm SHARED api/exports.map)
set_target_properties(
  truegemm PROPERTIES LINKER_LANGUAGE CXX SOVERSION 1
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
add_library(truegemm::truegemm ALIAS truegemm)
target_include_directories(truegemm INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(truegemm PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,truegemm_internal>)
target_link_options(
  truegemm PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map
  LINKER:-z,nodelete LINKER:--no-undefined)

file(GLOB preload_sources CONFIGURE_DEPENDS intercept/preload/*.cpp)
add_library(truegemm_preload MODULE ${preload_sources})
set_target_properties(truegemm_preload PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(truegemm_preload PRIVATE
                           TG_RUNTIME_FILE="$<TARGET_SONAME_FILE_NAME:truegemm>")
target_compile_options(truegemm_preload PRIVATE -fno-exceptions -fno-rtti -O2 -fno-sanitize=all)
target_link_libraries(truegemm_preload PRIVATE truegemm_options ${CMAKE_DL_LIBS})
target_link_options(truegemm_preload PRIVATE LINKER:--no-undefined)

file(GLOB_RECURSE bench_sources CONFIGURE_DEPENDS bench/*.cpp diagnose/*.cpp)
add_library(truegemm_bench STATIC ${bench_sources})
target_link_libraries(truegemm_bench PUBLIC truegemm_internal
                      PRIVATE ${TRUEGEMM_LIB_minizip} ${TRUEGEMM_LIB_z})
truegemm_precompile(truegemm_bench)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(truegemm_cli ${cli_sources})
set_target_properties(truegemm_cli PROPERTIES OUTPUT_NAME truegemm)
target_link_libraries(truegemm_cli PRIVATE truegemm_bench)

# `run --layers` and `run --ops` load these files into a Python program. They go beside the
# libraries, as they do when installed.
configure_file(${PROJECT_SOURCE_DIR}/python/startup/sitecustomize.py
               ${PROJECT_BINARY_DIR}/lib/truegemm/startup/sitecustomize.py COPYONLY)
foreach(module _layers.py _numpy_errors.py)
  configure_file(${PROJECT_SOURCE_DIR}/python/truegemm/${module}
                 ${PROJECT_BINARY_DIR}/lib/truegemm/${module} COPYONLY)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/truegemm/_ops ${PROJECT_BINARY_DIR}/lib/truegemm/_ops
     SYMBOLIC)
