# Compiles a Highway source once for each instruction set in platform/cpu.h, with TG_ISA set to its
# name. Highway's own dispatch needs libhwy, whose start-up costs every process milliseconds.

set(TRUEGEMM_ISAS portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND TRUEGEMM_ISAS avx2 avx512)
endif()
set(TRUEGEMM_FLAGS_avx2 -march=haswell -maes -mtune=generic)
set(TRUEGEMM_FLAGS_avx512 -march=skylake-avx512 -mprefer-vector-width=512)

function(truegemm_add_simd target source)
  string(MAKE_C_IDENTIFIER ${source} name)
  foreach(isa IN LISTS TRUEGEMM_ISAS)
    add_library(${name}_${isa} OBJECT ${source})
    target_link_libraries(${name}_${isa} PRIVATE truegemm_options)
    target_compile_definitions(${name}_${isa} PRIVATE HWY_COMPILE_ONLY_STATIC TG_ISA=${isa})
    target_compile_options(${name}_${isa} PRIVATE ${TRUEGEMM_FLAGS_${isa}})
    if(NOT TRUEGEMM_SANITIZED)
      target_compile_options(${name}_${isa} PRIVATE -O3)
    endif()
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${name}_${isa}>)
  endforeach()
endfunction()
