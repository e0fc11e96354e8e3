# A host compiler that is given the CUDA headers reports one error, which says what to do.
set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMPILER} -std=c++20 -fsyntax-only -I${INCLUDE} -x c++ /dev/null -include samegrad/nccl.cuh
                ERROR_VARIABLE output)
string(REGEX MATCHALL "error: [^\n]*" errors "${output}")
list(LENGTH errors count)
if(NOT count EQUAL 1 OR NOT errors MATCHES "samegrad/cuda.cuh with nvcc")
  message(FATAL_ERROR "${output}")
endif()
