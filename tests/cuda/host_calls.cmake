# With no flag but the include path, nvcc refuses the case CASE of host_calls.cu.
execute_process(COMMAND ${COMPILER} -std=c++20 -I${INCLUDE} -DCASE_${CASE} -ptx ${CMAKE_CURRENT_LIST_DIR}/host_calls.cu
                        -o /dev/null OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE result)
if(result EQUAL 0 OR NOT output MATCHES "error: calling a (constexpr )?__host__ function")
  message(FATAL_ERROR "The call to host code is not an error:\n${output}")
endif()
