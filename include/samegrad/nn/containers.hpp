// Sequential, and the layers that index or recur.
#pragma once

#include "samegrad/nn/embedding.hpp"
#include "samegrad/nn/rnn.hpp"
#include "samegrad/nn/sequential.hpp"
#include "samegrad/nn/upsample.hpp"
