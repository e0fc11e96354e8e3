// Adds `parallel::Mpi`, for data parallelism across processes and machines. Needs an MPI 3 library.
#pragma once

#include "samegrad/parallel/mpi/strategy.hpp"
#include "samegrad/samegrad.hpp"
