# Programs whose files are compiled with other flags than each other, or lie in shared libraries. They are built
# without optimization, where the linker has the most copies of a function to choose from.
set(includes "$<TARGET_PROPERTY:samegrad,INTERFACE_INCLUDE_DIRECTORIES>")
find_package(Threads REQUIRED)

foreach(name checks library linked loaded)
  add_library(linking_${name} OBJECT ${name}.cpp)
  target_include_directories(linking_${name} PRIVATE ${includes})
  target_compile_features(linking_${name} PRIVATE cxx_std_20)
  target_compile_options(linking_${name} PRIVATE -O0)
endforeach()
# Only this one has OpenMP, and this machine's vector instructions.
set_target_properties(linking_library PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                                 VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(linking_library PUBLIC $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX> Threads::Threads)
if(SAMEGRAD_HAS_MARCH_NATIVE)
  target_compile_options(linking_library PRIVATE -march=native)
endif()
add_library(linking_shared SHARED)
target_link_libraries(linking_shared PRIVATE linking_library)

# add_program(NAME OBJECT...) links those of the objects above, in that order.
function(add_program name)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:linking_\\0>")
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE samegrad ${CMAKE_DL_LIBS})
endfunction()

add_program(plain_first linked checks library)
add_program(plain_last linked library checks)
add_program(with_hidden_library linked checks)
target_link_libraries(with_hidden_library PRIVATE linking_shared)
foreach(name plain_first plain_last with_hidden_library)
  add_test(NAME linking/${name} COMMAND ${name})
endforeach()
add_program(plugin_host loaded checks)
add_test(NAME linking/plugin COMMAND plugin_host $<TARGET_FILE:linking_shared>)

foreach(flag -Ofast -ffast-math -ffinite-math-only)
  add_test(NAME linking/refuses${flag} COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 "-I$<JOIN:${includes},;-I>" ${flag} -E
                                               -o /dev/null ${CMAKE_CURRENT_SOURCE_DIR}/library.cpp
           COMMAND_EXPAND_LISTS)
  set_tests_properties(linking/refuses${flag} PROPERTIES PASS_REGULAR_EXPRESSION "error.*give wrong results here")
endforeach()
