# A user's project. ROUTE says how it gets samegrad; routes.sh tries each one.
cmake_minimum_required(VERSION 3.22)
project(trainer LANGUAGES CXX)
enable_testing()

if(ROUTE STREQUAL subdirectory)
  add_subdirectory("${SOURCE}" samegrad)
elseif(ROUTE STREQUAL fetch)
  include(FetchContent)
  FetchContent_Declare(samegrad GIT_REPOSITORY "file://${SOURCE}" GIT_TAG "${COMMIT}")
  FetchContent_MakeAvailable(samegrad)
else()
  find_package(samegrad 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

add_executable(trainer trainer.cpp)
list(TRANSFORM COMPONENTS PREPEND samegrad::)
target_link_libraries(trainer PRIVATE samegrad::samegrad ${COMPONENTS})
