# Installs the command, and the C++ client as tensorkeep::client for find_package(tensorkeep).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tensorkeep)

install(DIRECTORY include/tensorkeep TYPE INCLUDE)

foreach(library base core proto rpc client)
  set_target_properties(tk_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS tk_${library} EXPORT tensorkeep ARCHIVE
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/tensorkeep
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
target_compile_features(tk_client INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
add_library(tensorkeep::client ALIAS tk_client)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tensorkeep)
install(EXPORT tensorkeep NAMESPACE tensorkeep:: FILE tensorkeep-targets.cmake
        DESTINATION ${package})
write_basic_package_version_file(tensorkeep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/tensorkeep-config.cmake ${PROJECT_BINARY_DIR}/tensorkeep-config-version.cmake
        DESTINATION ${package})
