// Walks a JPEG file's markers, to learn its size and whether all of its scans are there. libjpeg takes most signs of a
// missing part for a warning, or for nothing, and paints the rest grey.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "samegrad/data/formats/raster.hpp"

namespace samegrad::detail {

/// Each scan is a pass over the whole image, and may take only a few bytes.
inline constexpr int max_jpeg_scans = 500;

class JpegMarkers {
 public:
  /// Reads as far as the frame header.
  explicit JpegMarkers(ImageFile& file) : file_(file) {
    for (next_marker(); !is_frame_header(); next_marker()) {
      if (code_ == start_of_scan || code_ == end_of_image) file.damaged("the JPEG has no frame header");
      pass_segment();
    }
    read_frame_header();
  }

  const Raster& header() const { return header_; }

  /// Reads on to the end marker, and throws unless the scans make up the whole image. `data_ends` is called with the
  /// place at which each run of compressed data ends, and whether it is a scan's last.
  template <class Function>
  void read_scans(const Function& data_ends) {
    file_.whole();
    int scans = 0;
    for (next_marker(); code_ != end_of_image;) {
      if (code_ != start_of_scan) {
        pass_segment();
        next_marker();
        continue;
      }
      if (++scans > max_jpeg_scans) file_.fail("the JPEG has more than ", max_jpeg_scans, " scans, which is the limit");
      const Index intervals = read_scan_header();
      Index found = 0;
      do {
        next_marker();
        data_ends(marker_at_, ++found == intervals);
      } while (code_ == first_restart + (found - 1) % 8);
      if (found < intervals) incomplete(text("scan ", scans, " stops after ", found, " of ", intervals, " parts"));
    }
    for (const Component& component : components_) {
      if (!component.complete()) incomplete("its scans do not make up the whole image");
    }
  }

 private:
  static constexpr Index first_restart = 0xD0;
  static constexpr Index end_of_image = 0xD9;
  static constexpr Index start_of_scan = 0xDA;
  static constexpr Index restart_interval = 0xDD;

  struct Component {
    Index id;
    Index across;  // its blocks in one MCU
    Index down;
    bool scanned = false;
    std::uint64_t finished = 0;  // a bit for each coefficient whose lowest bit has come

    bool complete() const { return finished == ~std::uint64_t{0}; }
  };

  [[noreturn]] void incomplete(const std::string& why) const { file_.fail("it is truncated or damaged: ", why); }

  bool is_frame_header() const { return code_ >> 4 == 0xC && code_ != 0xC4 && code_ != 0xC8 && code_ != 0xCC; }

  /// Passes compressed data, in which FF 00 stands for FF, or stray bytes.
  void next_marker() {
    for (code_ = 0; code_ == 0;) {
      if (at_ >= file_.size()) file_.fail("it is truncated: the JPEG has no end marker");
      const std::string_view ahead = file_.from(at_);
      const std::size_t passed = std::min(ahead.find('\xff'), ahead.size());
      marker_at_ = at_ += static_cast<Index>(passed);
      if (passed == ahead.size()) continue;
      while ((code_ = file_.big(at_++, 1)) == 0xFF) continue;
    }
  }

  /// Gives the place of the segment's contents.
  Index pass_segment() {
    const Index contents = at_ + 2;
    if (code_ == restart_interval) interval_ = file_.big(contents, 2);
    const bool has_length = code_ != 1 && (code_ < first_restart || code_ > end_of_image);
    if (has_length) at_ += std::max<Index>(file_.big(at_, 2), 2);
    return contents;
  }

  void read_frame_header() {
    if ((code_ & 3) == 3) file_.unsupported("a lossless JPEG");
    if ((code_ & 4) != 0) file_.unsupported("a hierarchical JPEG");
    progressive_ = (code_ & 3) == 2;
    const Index at = pass_segment();
    if (const Index bits = file_.big(at, 1); bits != 8) file_.unsupported("a JPEG of ", bits, " bits");
    const Index count = file_.big(at + 5, 1);
    if (count != 1 && count != 3 && count != 4) file_.unsupported("a JPEG of ", count, " channels");
    header_ = {.height = file_.big(at + 1, 2), .width = file_.big(at + 3, 2), .channels = count};
    if (count != 3) header_.model = count == 1 ? ColorModel::gray : ColorModel::cmyk;
    header_.check_size(file_);
    for (Index i = 0; i < count; ++i) {
      const Index sampling = file_.big(at + 7 + 3 * i, 1);
      components_.push_back({file_.big(at + 6 + 3 * i, 1), sampling >> 4, sampling & 15});
      most_across_ = std::max(most_across_, sampling >> 4);
      most_down_ = std::max(most_down_, sampling & 15);
    }
  }

  /// Gives the number of restart intervals in the scan.
  Index read_scan_header() {
    const Index at = pass_segment();
    const Index count = file_.big(at, 1);
    std::uint64_t finished = ~std::uint64_t{0};
    if (progressive_) {
      const Index first = std::min<Index>(file_.big(at + 1 + 2 * count, 1), 63);
      const Index last = std::min<Index>(file_.big(at + 2 + 2 * count, 1), 63);
      const bool lowest_bit = (file_.big(at + 3 + 2 * count, 1) & 15) == 0;
      finished = lowest_bit ? finished << first & finished >> (63 - last) : 0;
    }
    Index across = 1;
    Index down = 1;
    for (Component& component : components_) component.scanned = false;
    for (Index i = 0; i < count; ++i) {
      // Some cameras give every component the same number.
      const auto found = std::find_if(components_.begin(), components_.end(), [&](const Component& component) {
        return !component.scanned && component.id == file_.big(at + 1 + 2 * i, 1);
      });
      if (found == components_.end()) file_.damaged("a scan of the JPEG names a channel that it lacks");
      found->scanned = true;
      found->finished |= finished;
      if (count > 1) continue;
      across = found->across;  // a channel on its own is coded block by block
      down = found->down;
    }
    const auto parts = [](Index whole, Index part) { return (whole + part - 1) / part; };
    const Index units = parts(header_.width * across, 8 * most_across_) * parts(header_.height * down, 8 * most_down_);
    return interval_ == 0 ? 1 : parts(units, interval_);
  }

  ImageFile& file_;
  Index at_ = 2;
  Index marker_at_ = 0;
  Index code_ = 0;
  Raster header_;
  std::vector<Component> components_;
  Index most_across_ = 1;
  Index most_down_ = 1;
  Index interval_ = 0;
  bool progressive_ = false;
};

}  // namespace samegrad::detail
