// Files: safetensors, .npy, checkpoints and profiles. Needs nlohmann/json and a POSIX system.
#pragma once

#include "samegrad/io/checkpoint.hpp"
#include "samegrad/io/npy.hpp"
#include "samegrad/io/state_file.hpp"
#include "samegrad/io/trace.hpp"
#include "samegrad/samegrad.hpp"
