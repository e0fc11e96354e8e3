# Installs the headers and the files that find_package(samegrad) reads. Nothing needs to be built first.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/samegrad")

install(DIRECTORY include/samegrad TYPE INCLUDE)
install(DIRECTORY compiled DESTINATION "${package_dir}")
install(FILES LICENSE TYPE DOC)
install(TARGETS samegrad EXPORT samegrad-targets)
install(EXPORT samegrad-targets NAMESPACE samegrad:: DESTINATION "${package_dir}")

get_property(components TARGET samegrad PROPERTY SAMEGRAD_COMPONENTS)
set(load_components "")
foreach(component IN LISTS components)
  install(TARGETS samegrad_${component} EXPORT samegrad-${component}-targets)
  install(EXPORT samegrad-${component}-targets NAMESPACE samegrad:: DESTINATION "${package_dir}")
  get_property(packages TARGET samegrad_${component} PROPERTY SAMEGRAD_PACKAGES)
  list(TRANSFORM packages REPLACE ".+" "\"\\0\"")
  list(JOIN packages " " packages)
  string(APPEND load_components "_samegrad_load(${component} ${packages})\n")
endforeach()

configure_file(cmake/samegrad-config.cmake.in samegrad-config.cmake @ONLY)
write_basic_package_version_file(samegrad-config-version.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
file(GLOB find_modules cmake/Find*.cmake)
install(FILES "${PROJECT_BINARY_DIR}/samegrad-config.cmake" "${PROJECT_BINARY_DIR}/samegrad-config-version.cmake"
              ${find_modules} DESTINATION "${package_dir}")
