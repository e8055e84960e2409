# The extension module reaches the runtime through the C API alone.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(truegemm_python STABLE_ABI NB_DOMAIN truegemm NB_SUPPRESS_WARNINGS
                    native/module.cpp native/layout.cpp)
target_link_libraries(truegemm_python PRIVATE truegemm truegemm_options)
target_link_options(truegemm_python PRIVATE LINKER:--exclude-libs,ALL)

set(package ${CMAKE_CURRENT_BINARY_DIR}/truegemm)
set_target_properties(
  truegemm_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
                             INSTALL_RPATH $ORIGIN/lib)

add_executable(truegemm_launcher launcher/launcher.cpp)
target_link_libraries(truegemm_launcher PRIVATE truegemm_options)
target_link_options(truegemm_launcher PRIVATE LINKER:--gc-sections)
set_target_properties(
  truegemm_launcher PROPERTIES OUTPUT_NAME truegemm
                               RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/launcher)

if(SKBUILD)
  install(TARGETS truegemm_launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS truegemm_python DESTINATION .)
  file(GLOB notice ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${notice} RENAME nanobind DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party)
  return()
endif()

# With build/python on its path, Python finds the package laid out as in the wheel.
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS truegemm/*.py)
foreach(path IN LISTS modules ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/truegemm/_ops
                                 ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  get_filename_component(name ${path} NAME)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pytest_truegemm
     ${CMAKE_CURRENT_BINARY_DIR}/pytest_truegemm SYMBOLIC)
