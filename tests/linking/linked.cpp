// Checks a library that is linked.
#include "library.hpp"

int main() { return linking::failures_of(*linking::linking_library()); }
