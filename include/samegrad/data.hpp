// Datasets, the loader, image transforms, and readers for IDX, CIFAR-10 and folders of images. Needs zlib, stb_image
// and a POSIX system.
#pragma once

#include "samegrad/data/dataset.hpp"
#include "samegrad/data/image_folder.hpp"
#include "samegrad/data/loader.hpp"
#include "samegrad/data/readers.hpp"
#include "samegrad/data/subset.hpp"
#include "samegrad/data/transforms.hpp"
#include "samegrad/samegrad.hpp"
