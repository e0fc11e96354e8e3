// Tokenizers and chat templates. Needs nlohmann/json, Oniguruma (-lonig) and utf8proc (-lutf8proc).
#pragma once

#include "samegrad/text/tokenizer.hpp"
