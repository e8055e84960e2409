# What `cmake --install`, the .deb and the wheel hold. Every path in them is relative, so an
# installation may be moved.

install(TARGETS truegemm_cli truegemm_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(TARGET truegemm_cuda)
  install(TARGETS truegemm_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(FILES python/startup/sitecustomize.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/truegemm/startup)
install(FILES python/truegemm/_layers.py python/truegemm/_numpy_errors.py
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/truegemm)
install(DIRECTORY python/truegemm/_ops DESTINATION ${CMAKE_INSTALL_LIBDIR}/truegemm
        FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)

# Install the copyright notices of the libraries that are compiled in, from where Debian keeps them.
foreach(package libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev libfccp-dev libminizip-dev
                zlib1g-dev)
  foreach(folder IN LISTS header_dirs)
    if(EXISTS ${folder}/../share/doc/${package}/copyright)
      install(FILES ${folder}/../share/doc/${package}/copyright RENAME ${package}
              DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party)
    endif()
  endforeach()
endforeach()

if(SKBUILD)
  # A wheel cannot hold a symbolic link, and a copy under another name would load as a second
  # runtime.
  install(TARGETS truegemm LIBRARY NAMELINK_SKIP)
  return()
endif()

install(TARGETS truegemm EXPORT truegemm)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(FILES README.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs deploy TYPE DOC USE_SOURCE_PERMISSIONS)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/truegemm)
install(EXPORT truegemm NAMESPACE truegemm:: FILE truegemmConfig.cmake DESTINATION ${package_dir})
# The API only grows, so any later version will do.
write_basic_package_version_file(truegemmConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/truegemmConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/truegemm.pc.in truegemm.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/truegemm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The truegemm project")
  set(CPACK_PACKAGE_DESCRIPTION "The truegemm command, its libraries, and the C and C++ headers.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
  include(CPack)
endif()
