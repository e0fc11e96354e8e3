# samegrad_add_component(NAME PACKAGES ... TARGETS ...)
#
# If the option SAMEGRAD_NAME is on and every package is found, defines the interface target samegrad_NAME
# (samegrad::NAME), which links the core and the given targets. An installed copy finds the same packages again.
# A package is a name, or in quotes a name and more arguments for find_package.
function(samegrad_add_component name)
  string(TOUPPER SAMEGRAD_${name} wanted)
  if(NOT ${wanted})
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PACKAGES;TARGETS")
  foreach(request IN LISTS arg_PACKAGES)
    separate_arguments(request)
    list(GET request 0 package)
    find_package(${request} QUIET)
    if(NOT ${package}_FOUND)
      message(STATUS "samegrad::${name} is left out: ${package} was not found")
      return()
    endif()
  endforeach()

  add_library(samegrad_${name} INTERFACE)
  add_library(samegrad::${name} ALIAS samegrad_${name})
  set_target_properties(samegrad_${name} PROPERTIES EXPORT_NAME ${name} SAMEGRAD_PACKAGES "${arg_PACKAGES}")
  target_link_libraries(samegrad_${name} INTERFACE samegrad::samegrad ${arg_TARGETS})
  set_property(TARGET samegrad APPEND PROPERTY SAMEGRAD_COMPONENTS ${name})
endfunction()
