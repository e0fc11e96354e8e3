# Defines samegrad::compiled. It comes as source and is built in its user's tree, if something links it, so it always
# has that user's compiler, standard library and sanitizers.
if(NOT TARGET samegrad_compiled)
  add_library(samegrad_compiled STATIC EXCLUDE_FROM_ALL)
  add_library(samegrad::compiled ALIAS samegrad_compiled)
  foreach(_samegrad_part core float double mixed derivatives)
    target_sources(samegrad_compiled PRIVATE "${CMAKE_CURRENT_LIST_DIR}/${_samegrad_part}.cpp")
  endforeach()
  set_target_properties(samegrad_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF
                                                     EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(samegrad_compiled PUBLIC samegrad::samegrad)
  target_compile_features(samegrad_compiled PUBLIC cxx_std_20)
  target_compile_definitions(samegrad_compiled PUBLIC SG_COMPILED)
  target_precompile_headers(samegrad_compiled INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:<samegrad/samegrad.hpp$<ANGLE-R>>")
endif()

get_target_property(_samegrad_definitions samegrad_compiled INTERFACE_COMPILE_DEFINITIONS)
if(TARGET samegrad::io AND NOT SG_COMPILED_IO IN_LIST _samegrad_definitions)
  target_sources(samegrad_compiled PRIVATE "${CMAKE_CURRENT_LIST_DIR}/io.cpp")
  target_link_libraries(samegrad_compiled PRIVATE samegrad::io)
  target_compile_definitions(samegrad_compiled PUBLIC SG_COMPILED_IO)
endif()
