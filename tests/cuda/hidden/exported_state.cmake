# Checks that OBJECT, which nvcc compiled with -fvisibility=hidden, exports every variable of the CUDA back end.
execute_process(COMMAND ${READELF} --symbols --wide --demangle ${OBJECT} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " (OBJECT|TLS) [^\n(<]* samegrad::detail::cuda::[^\n]*" variables "${symbols}")
list(FILTER variables EXCLUDE REGEX "typeinfo|vtable")
if(NOT variables MATCHES "on_device" OR NOT variables MATCHES "tf32_allowed")
  message(FATAL_ERROR "${OBJECT} does not hold the back end's state")
endif()
list(FILTER variables EXCLUDE REGEX " DEFAULT ")
if(variables)
  list(JOIN variables "\n" variables)
  message(FATAL_ERROR "Each shared library would have its own copy of these; mark them SG_DETAIL_SHARED:\n${variables}")
endif()
