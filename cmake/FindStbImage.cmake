# Finds the header stb_image.h, and defines StbImage::StbImage.
find_path(StbImage_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
mark_as_advanced(StbImage_INCLUDE_DIR)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(StbImage REQUIRED_VARS StbImage_INCLUDE_DIR)

if(StbImage_FOUND AND NOT TARGET StbImage::StbImage)
  add_library(StbImage::StbImage INTERFACE IMPORTED)
  target_include_directories(StbImage::StbImage INTERFACE "${StbImage_INCLUDE_DIR}")
endif()
