// A dataset of images that are sorted into one folder for each class.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "samegrad/data/dataset.hpp"
#include "samegrad/data/load_image.hpp"

namespace samegrad {
namespace detail {

/// A folder's entries in order of name, less those that tools leave behind, such as .DS_Store and ._photo.jpg.
SG_DETAIL_OUTLINE inline std::vector<std::filesystem::directory_entry> visible_entries(
    const std::filesystem::path& folder) {
  std::vector<std::filesystem::directory_entry> entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry);
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

/// Formats that cannot be read count too: to pass over them would train on less than the user meant.
SG_DETAIL_OUTLINE inline bool has_image_name(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  for (const char* known :
       {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".gif", ".heic", ".pgm", ".ppm"}) {
    if (extension == known) return true;
  }
  return false;
}

/// The classes and the image files under a root.
struct ImageListing {
  std::vector<std::string> classes;
  std::vector<std::pair<std::string, std::int64_t>> samples;

  SG_DETAIL_OUTLINE explicit ImageListing(const std::filesystem::path& root) {
    try {
      for (const auto& entry : visible_entries(root)) {
        if (entry.is_directory()) add_class(entry.path());
      }
    } catch (const std::filesystem::filesystem_error& error) {
      fail("ImageFolder", error.path1().string(), ": cannot list it: ", error.code().message());
    }
    if (classes.empty()) fail("ImageFolder", root.string(), ": it must hold one folder for each class, and has none");
  }

 private:
  void add_class(const std::filesystem::path& folder) {
    const std::size_t before = samples.size();
    add_images(folder);
    if (samples.size() == before) {
      fail("ImageFolder", folder.string(), ": the class has no file named as a JPEG, PNG, WebP, BMP or TIFF image");
    }
    classes.push_back(folder.filename().string());
  }

  // A cycle of symbolic links ends in an error from the system, which follows only so many in one path.
  void add_images(const std::filesystem::path& folder) {
    const auto entries = visible_entries(folder);
    for (const auto& entry : entries) {
      if (!entry.is_directory() && has_image_name(entry))
        samples.emplace_back(entry.path().string(), std::ssize(classes));
    }
    for (const auto& entry : entries) {
      if (entry.is_directory()) add_images(entry);
    }
  }
};

/// Throws with a line for each bad file, so that a folder is not mended one run at a time.
template <class T>
void check_images(const ImageListing& listing, data::ImageReadMode mode) {
  constexpr int most_listed = 20;
  std::string problems;
  int count = 0;
  std::set<std::tuple<int, SampleFormat, Index>> kinds_tried;
  for (const auto& sample : listing.samples) {
    try {
      ImageFile file("ImageFolder", sample.first);
      const Raster header = read_raster<T>(file, ImagePart::header);
      // Only its values show whether an image suits the mode and `T`. The first of each kind stands for the rest.
      if (kinds_tried.emplace(header.bits, header.format, header.channels).second) read_image<T>(file, mode);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      if (++count > most_listed) throw Error(problems + "\nand more");
      problems.append(count > 1 ? "\n" : "").append(error.what());
    }
  }
  if (count > 0) throw Error(problems);
}

}  // namespace detail

namespace data {

struct ImageFolderOptions {
  ImageReadMode mode = ImageReadMode::rgb;
  bool check_files = true;  ///< read each file's header at once, so that a bad one does not wait for its batch
};

/// The images under `root/CLASS/`, at any depth. Classes are numbered in order of name. A sample is the image as
/// `load_image<T>` gives it, read when it is asked for, and its class.
template <Element T>
class ImageFolderOf {
 public:
  /// Throws if there is no class, a class has no image, or a file is plainly truncated or of a kind that is not read.
  explicit ImageFolderOf(const std::filesystem::path& root, ImageFolderOptions options = {})
      : listing_(root), mode_(options.mode) {
    if (options.check_files) detail::check_images<T>(listing_, mode_);
  }

  std::int64_t size() const { return std::ssize(samples()); }
  std::pair<Tensor<T, Cpu>, std::int64_t> get(std::int64_t index) const {
    detail::check_sample_index("ImageFolder", index, size());
    const auto& [path, label] = samples()[static_cast<std::size_t>(index)];
    return {load_image<T>(path, {.mode = mode_}), label};
  }

  const std::vector<std::string>& classes() const { return listing_.classes; }
  /// Each sample's path and class.
  const std::vector<std::pair<std::string, std::int64_t>>& samples() const { return listing_.samples; }

 private:
  detail::ImageListing listing_;
  ImageReadMode mode_;
};

using ImageFolder = ImageFolderOf<std::uint8_t>;

}  // namespace data
}  // namespace samegrad
