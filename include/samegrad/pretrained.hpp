// Open models from their folders, generation and LoRA. Needs what `samegrad/io.hpp` does.
#pragma once

#include "samegrad/data/loader.hpp"
#include "samegrad/io.hpp"
#include "samegrad/pretrained/bert.hpp"
#include "samegrad/pretrained/causal_lm.hpp"
#include "samegrad/pretrained/peft_files.hpp"
#include "samegrad/pretrained/vit.hpp"
