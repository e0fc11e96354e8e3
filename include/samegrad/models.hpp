// Ready-made networks, with the keys of the published weights: ResNet, VGG and GPT.
#pragma once

#include "samegrad/models/gpt.hpp"
#include "samegrad/models/resnet.hpp"
#include "samegrad/models/vgg.hpp"
#include "samegrad/samegrad.hpp"
