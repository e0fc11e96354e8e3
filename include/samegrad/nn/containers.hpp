// Sequential, and the layers that index, resize or recur.
#pragma once

#include "samegrad/nn/embedding.hpp"
#include "samegrad/nn/resize.hpp"
#include "samegrad/nn/rnn.hpp"
#include "samegrad/nn/sequential.hpp"
