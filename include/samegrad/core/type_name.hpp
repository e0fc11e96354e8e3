// The name of a user's class, for messages.
#pragma once

#include <string>
#include <string_view>

namespace samegrad::detail {

template <class M>
const char* signature_naming() {
  return __PRETTY_FUNCTION__;
}

/// "Linear", from a function signature that ends in "M = samegrad::nn::Linear<float, samegrad::Cpu>]".
inline std::string class_name(std::string_view signature) {
  std::string name;
  int depth = 0;
  for (const char c : signature.substr(signature.find("= ") + 2)) {
    depth += c == '<' ? 1 : 0;
    if (depth == 0 && c == ':') name.clear();
    if (depth == 0 && c != ':' && c != ']') name += c;
    depth -= c == '>' ? 1 : 0;
  }
  return name;
}

}  // namespace samegrad::detail
