// A dataset of images that are sorted into one folder for each class.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "samegrad/data/readers.hpp"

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

/// Throws for an image in another format: to pass over it would train on less than the user meant.
SG_DETAIL_OUTLINE inline bool has_image_name(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  for (const char* other : {".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}) {
    if (extension == other) fail("ImageFolder", path.string(), ": only JPEG and PNG images can be read; convert it");
  }
  return extension == ".jpg" || extension == ".jpeg" || extension == ".jfif" || extension == ".png";
}

}  // namespace detail

namespace data {

/// The JPEG and PNG files under `root/CLASS/`, at any depth. Classes are numbered in order of name. A sample is the
/// image as `load_image` gives it, read when it is asked for, and its class.
class ImageFolder {
 public:
  /// Throws if there is no class, or a class has no image.
  explicit ImageFolder(const std::filesystem::path& root) {
    try {
      for (const auto& entry : detail::visible_entries(root)) {
        if (entry.is_directory()) add_class(entry.path());
      }
    } catch (const std::filesystem::filesystem_error& error) {
      detail::fail("ImageFolder", error.path1().string(), ": cannot list it: ", error.code().message());
    }
    if (classes_.empty())
      detail::fail("ImageFolder", root.string(), ": it must hold one folder for each class, and has none");
  }

  std::int64_t size() const { return std::ssize(samples_); }
  std::pair<Tensor<std::uint8_t, Cpu>, std::int64_t> get(std::int64_t index) const {
    detail::check_sample_index("ImageFolder", index, size());
    const auto& [path, label] = samples_[static_cast<std::size_t>(index)];
    return {load_image(path), label};
  }

  const std::vector<std::string>& classes() const { return classes_; }
  /// Each sample's path and class.
  const std::vector<std::pair<std::string, std::int64_t>>& samples() const { return samples_; }

 private:
  SG_DETAIL_OUTLINE void add_class(const std::filesystem::path& folder) {
    const std::int64_t before = size();
    add_images(folder);
    if (size() == before) detail::fail("ImageFolder", folder.string(), ": the class has no JPEG or PNG image");
    classes_.push_back(folder.filename().string());
  }

  // A cycle of symbolic links ends in an error from the system, which follows only so many in one path.
  SG_DETAIL_OUTLINE void add_images(const std::filesystem::path& folder) {
    const auto entries = detail::visible_entries(folder);
    for (const auto& entry : entries) {
      if (!entry.is_directory() && detail::has_image_name(entry))
        samples_.emplace_back(entry.path().string(), std::ssize(classes_));
    }
    for (const auto& entry : entries) {
      if (entry.is_directory()) add_images(entry);
    }
  }

  std::vector<std::string> classes_;
  std::vector<std::pair<std::string, std::int64_t>> samples_;
};

}  // namespace data
}  // namespace samegrad
