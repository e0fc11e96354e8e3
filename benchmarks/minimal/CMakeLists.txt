# Two programs as a user builds them with samegrad::compiled. run.py times their rebuilds.
cmake_minimum_required(VERSION 3.22)
project(rebuilds LANGUAGES CXX)

add_compile_options(-O2)
add_link_options(-s)
set(SAMEGRAD_CUDA OFF)
add_subdirectory(../.. samegrad)
find_package(CLI11 REQUIRED)

add_executable(mlp samegrad_mlp.cpp)
target_link_libraries(mlp PRIVATE samegrad::compiled)
add_executable(cifar10 ../../examples/cifar10.cpp)
target_link_libraries(cifar10 PRIVATE samegrad::compiled samegrad::io samegrad::data CLI11::CLI11)
target_precompile_headers(cifar10 PRIVATE <samegrad/data.hpp> <samegrad/io.hpp> <samegrad/models.hpp> <CLI/CLI.hpp>)
