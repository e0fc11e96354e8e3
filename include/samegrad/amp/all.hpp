// Tools for mixed precision.
#pragma once

#include "samegrad/amp/grad_scaler.hpp"
