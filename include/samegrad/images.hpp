// Loads JPEG, PNG, WebP, BMP and TIFF images, one at a time or as a dataset, and transforms them. Needs libjpeg-turbo,
// libpng, libwebp, libtiff and a POSIX system.
#pragma once

#include "samegrad/data/image_folder.hpp"
#include "samegrad/data/load_image.hpp"
#include "samegrad/data/transforms.hpp"
#include "samegrad/samegrad.hpp"
