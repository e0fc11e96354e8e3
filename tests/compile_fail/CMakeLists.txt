# Mistakes that must not compile. In each .cpp file here, a block
#
#   #ifdef CASE_name  // error: some text
#
# is a test: with that macro the compiler must fail, and say that text. g++ may take 30 lines, unless the next line is
# `// lines: N`. With no macro the file must compile.
set(includes "$<TARGET_PROPERTY:samegrad,INTERFACE_INCLUDE_DIRECTORIES>")
set(flags -std=c++20 "-I$<JOIN:${includes},$<SEMICOLON>-I>")

# Every case starts from one precompiled header.
set(header "${CMAKE_CURRENT_BINARY_DIR}/precompiled.hpp")
file(CONFIGURE OUTPUT "${header}" CONTENT "#include \"samegrad/samegrad.hpp\"\n")
add_custom_command(
  OUTPUT "${header}.gch"
  COMMAND ${CMAKE_CXX_COMPILER} "${flags}" -x c++-header "${header}" -o "${header}.gch" -MD -MF "${header}.d"
  DEPFILE "${header}.d"
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(compile_fail_header ALL DEPENDS "${header}.gch")
set(compile ${CMAKE_CXX_COMPILER} ${flags} -include "${header}" -fsyntax-only)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source IN LISTS sources)
  cmake_path(GET source STEM area)
  add_test(NAME compile_fail/${area}/no_mistake COMMAND ${compile} "${source}" COMMAND_EXPAND_LISTS)
  file(READ "${source}" code)
  string(REGEX MATCHALL "\n#ifdef CASE_[A-Za-z0-9_]+" cases "${code}")
  list(TRANSFORM cases REPLACE "\n#ifdef CASE_" "")
  foreach(case IN LISTS cases)
    add_test(
      NAME compile_fail/${area}/${case}
      COMMAND ${CMAKE_COMMAND} "-DCOMPILE=${compile}" -DCOMPILER_ID=${CMAKE_CXX_COMPILER_ID} "-DSOURCE=${source}"
              -DCASE=${case} -P "${CMAKE_CURRENT_SOURCE_DIR}/check.cmake")
  endforeach()
endforeach()
