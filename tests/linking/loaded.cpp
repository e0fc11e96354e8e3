// Checks a library that is loaded as a plugin.
#include <dlfcn.h>

#include "library.hpp"

int main(int, char** arguments) {
  void* plugin = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) return 1;
  const auto entry = reinterpret_cast<decltype(&linking::linking_library)>(dlsym(plugin, "linking_library"));
  return linking::failures_of(*entry());
}
