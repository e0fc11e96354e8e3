# Runs COMPILE on SOURCE with CASE turned on, and checks how it fails.
cmake_minimum_required(VERSION 3.22)

file(READ "${SOURCE}" code)
if(NOT code MATCHES "#ifdef CASE_${CASE} +// error: ([^\n]+)")
  message(FATAL_ERROR "CASE_${CASE} does not say what error it expects")
endif()
set(expected "${CMAKE_MATCH_1}")

set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMPILE} -DCASE_${CASE} "${SOURCE}" RESULT_VARIABLE result ERROR_VARIABLE output)
string(FIND "${output}" "${expected}" position)
string(REGEX REPLACE "[^\n]" "" newlines "${output}")
string(LENGTH "${newlines}" lines)

message("${output}")
if(result EQUAL 0)
  message(FATAL_ERROR "It compiled")
elseif(position EQUAL -1)
  message(FATAL_ERROR "The error does not say: ${expected}")
elseif(COMPILER_ID STREQUAL GNU AND lines GREATER 30)
  message(FATAL_ERROR "The error takes ${lines} lines, and the limit is 30")
endif()
