# Finds the header xxhash.h, and defines XXHash::XXHash. There is no library to link: samegrad inlines the functions.
find_path(XXHash_INCLUDE_DIR xxhash.h)
mark_as_advanced(XXHash_INCLUDE_DIR)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(XXHash REQUIRED_VARS XXHash_INCLUDE_DIR)

if(XXHash_FOUND AND NOT TARGET XXHash::XXHash)
  add_library(XXHash::XXHash INTERFACE IMPORTED)
  target_include_directories(XXHash::XXHash INTERFACE "${XXHash_INCLUDE_DIR}")
endif()
