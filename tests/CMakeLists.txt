# Tests are found by folder. A folder with its own CMakeLists.txt builds itself.
set(SAMEGRAD_TEST_FILTER "." CACHE STRING "Builds only the tests whose path under tests/ matches this expression")

find_package(Catch2 REQUIRED)
if(NOT TARGET samegrad::io)
  message(FATAL_ERROR "The tests need nlohmann/json and xxHash")
endif()

add_library(samegrad_test_support STATIC support/main.cpp support/test.cpp support/fixture.cpp)
target_include_directories(samegrad_test_support PUBLIC .)
target_compile_definitions(samegrad_test_support PUBLIC CATCH_CONFIG_FAST_COMPILE
                                                        SG_TEST_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(samegrad_test_support PUBLIC Catch2::Catch2 samegrad_dev $<TARGET_NAME_IF_EXISTS:samegrad::eigen>)

# samegrad_add_tests(NAME FOLDER...) builds the program NAME_tests from the folders' *_test.cpp files, and adds one test
# for each file. Most of the compile time goes on library code that the files share, so they are compiled as one.
function(samegrad_add_tests name)
  list(TRANSFORM ARGN APPEND /*_test.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${patterns})
  list(FILTER sources INCLUDE REGEX "${SAMEGRAD_TEST_FILTER}")
  foreach(source IN LISTS sources)
    file(STRINGS ${source} uses_eigen REGEX "^#include \"samegrad/eigen.hpp")
    if(uses_eigen AND NOT TARGET samegrad::eigen)
      list(REMOVE_ITEM sources ${source})
      samegrad_skip(${source} eigen)
    endif()
  endforeach()
  if(NOT sources)
    return()
  endif()
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE samegrad_test_support samegrad::io
                                              $<TARGET_NAME_IF_EXISTS:samegrad::data>
                                              $<TARGET_NAME_IF_EXISTS:samegrad::dlpack>)
  # The others stay header-only, so that both ways are tested.
  if(NOT name MATCHES "^(core|optimized)$")
    target_link_libraries(${name}_tests PRIVATE samegrad::compiled)
  endif()
  set_target_properties(${name}_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(hardening/allocation_test.cpp IN_LIST sources)
    target_link_options(${name}_tests PRIVATE LINKER:--wrap=malloc,--wrap=_Znwm)
  endif()
  list(TRANSFORM sources REPLACE ".*/(.*)\\.cpp" "\\1")
  list(REMOVE_DUPLICATES sources)
  foreach(file IN LISTS sources)
    add_test(NAME ${name}/${file} COMMAND ${name}_tests --filenames-as-tags "[#${file}]")
    set_tests_properties(
      ${name}/${file} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                                 "OMP_WAIT_POLICY=passive;ASAN_OPTIONS=allocator_may_return_null=1")
  endforeach()
endfunction()

# samegrad_skip(NAME COMPONENT...) reports the tests of that name as skipped, for want of those components.
function(samegrad_skip name)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: these need the components" ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

samegrad_add_tests(core core autograd tensor expr backend)
samegrad_add_tests(ops ops nn models)
samegrad_add_tests(derivatives derivatives)
samegrad_add_tests(training optim amp scenarios parallel hardening)
if(TARGET samegrad::data AND TARGET samegrad::images AND TARGET samegrad::dlpack)
  samegrad_add_tests(files io data compatibility)
else()
  samegrad_skip(files data images dlpack)
endif()
samegrad_add_tests(optimized optimized)
if(TARGET optimized_tests)
  target_compile_options(optimized_tests PRIVATE -O2)
endif()

add_test(NAME include_order COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/include/samegrad -P
                                    ${CMAKE_CURRENT_SOURCE_DIR}/include_order.cmake)
foreach(folder compile_fail linking)
  if(${folder}/ MATCHES "${SAMEGRAD_TEST_FILTER}")
    add_subdirectory(${folder})
  endif()
endforeach()
foreach(component mpi cuda)
  if(NOT ${component}/ MATCHES "${SAMEGRAD_TEST_FILTER}")
    continue()
  elseif(TARGET samegrad::${component})
    add_subdirectory(${component})
  else()
    samegrad_skip(${component} ${component})
  endif()
endforeach()
