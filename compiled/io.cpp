// The bodies of the functions that are marked SG_DETAIL_COMPILED_IO.
#define SG_DETAIL_BUILDING_IO
#include "samegrad/io.hpp"
