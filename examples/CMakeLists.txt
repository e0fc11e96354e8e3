# Each .cpp file here is one program of the same name.
find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE samegrad_dev CLI11::CLI11)
  samegrad_link_components(${name} "${source}")
  if(missing)
    message(STATUS "The example ${name} is left out: it needs ${missing}")
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()
