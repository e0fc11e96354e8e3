// Files: safetensors, .npy and checkpoints. Needs nlohmann/json and a POSIX system.
#pragma once

#include "samegrad/io/checkpoint.hpp"
#include "samegrad/io/npy.hpp"
#include "samegrad/io/state_file.hpp"
#include "samegrad/samegrad.hpp"
