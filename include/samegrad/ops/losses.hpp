// All the losses.
#pragma once

#include "samegrad/ops/loss_classes.hpp"
#include "samegrad/ops/loss_distances.hpp"
#include "samegrad/ops/loss_probabilities.hpp"
