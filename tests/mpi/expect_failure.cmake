# Passes if three ranks with the fault end by themselves, with a status other than zero and the message.
execute_process(COMMAND ${LAUNCHER} ${FLAG} 3 ${PROGRAM} ${FAULT} TIMEOUT 120 RESULT_VARIABLE status
                OUTPUT_VARIABLE output ERROR_VARIABLE output)
if(NOT status MATCHES "^[1-9][0-9]*$" OR NOT output MATCHES "${MESSAGE}")
  message(FATAL_ERROR "Expected a failure that says \"${MESSAGE}\". The status was ${status}, after:\n${output}")
endif()
