// The bodies of the functions that are marked SG_DETAIL_COMPILED.
#define SG_DETAIL_BUILDING_CORE
#include "samegrad/data/batching.hpp"
#include "samegrad/samegrad.hpp"
