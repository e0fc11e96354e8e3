// Every optimizer, scheduler and tool for gradients.
#pragma once

#include "samegrad/optim/adadelta.hpp"
#include "samegrad/optim/adagrad.hpp"
#include "samegrad/optim/adam.hpp"
#include "samegrad/optim/adamax.hpp"
#include "samegrad/optim/clip.hpp"
#include "samegrad/optim/ema.hpp"
#include "samegrad/optim/lion.hpp"
#include "samegrad/optim/nadam.hpp"
#include "samegrad/optim/plateau.hpp"
#include "samegrad/optim/radam.hpp"
#include "samegrad/optim/rmsprop.hpp"
#include "samegrad/optim/schedules.hpp"
#include "samegrad/optim/sgd.hpp"
