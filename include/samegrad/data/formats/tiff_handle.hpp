// A file open in libtiff, whose complaints become exceptions and are never printed.
#pragma once

#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <new>

#include "samegrad/data/formats/image_file.hpp"

namespace samegrad::detail {

/// Keeps the first of libtiff's messages that means a wrong result.
class TiffMessages {
 public:
  const char* problem() const { return problem_[0] != '\0' ? problem_.data() : nullptr; }

  /// Until now, libtiff has only complained of tags that it can do without. From now on, even a warning tends to mean
  /// that it made up pixels.
  void start_decoding() {
    problem_[0] = '\0';
    decoding_ = true;
  }

#if TIFFLIB_VERSION >= 20221213  // 4.5.0
  template <class... Arguments>
  TIFF* open(Arguments... arguments) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), handle<true>, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), handle<false>, this);
    return TIFFClientOpenExt(arguments..., options.get());
  }

 private:
  template <bool is_error>
  static int handle(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format, std::va_list values) {
    static_cast<TiffMessages*>(self)->note(is_error, format, values);
    return 1;  // so that the global handlers are not called
  }
#else
  // Older versions have only global handlers. They are borrowed for the life of this, by one thread at a time.
  TiffMessages() { active_ = this; }
  ~TiffMessages() {
    TIFFSetErrorHandler(on_error_);
    TIFFSetWarningHandler(on_warning_);
    active_ = nullptr;
  }

  template <class... Arguments>
  TIFF* open(Arguments... arguments) {
    return TIFFClientOpen(arguments...);
  }

 private:
  template <bool is_error>
  static void handle(const char* /*module*/, const char* format, std::va_list values) {
    if (active_ != nullptr) active_->note(is_error, format, values);
  }

  static inline std::mutex mutex_;
  static inline thread_local TiffMessages* active_ = nullptr;
  std::lock_guard<std::mutex> lock_{mutex_};
  TIFFErrorHandler on_error_ = TIFFSetErrorHandler(handle<true>);
  TIFFErrorHandler on_warning_ = TIFFSetWarningHandler(handle<false>);
#endif

  void note(bool is_error, const char* format, std::va_list values) {
    if (problem() != nullptr || (!is_error && !decoding_)) return;
    for (const char* harmless : {"Old-style LZW", "progressive", "JPEG strip size exceeds"}) {
      if (!is_error && std::strstr(format, harmless) != nullptr) return;
    }
    std::vsnprintf(problem_.data(), problem_.size(), format, values);
  }

  std::array<char, 200> problem_{};
  bool decoding_ = false;
};

class TiffHandle {
 public:
  /// Reads the tags of the first image.
  explicit TiffHandle(const ImageFile& file) : file_(file) {
    // With "m" nothing is mapped, so that every read comes here; with "c" strips stay as the file has them.
    tiff_.reset(messages_.open("TIFF", "rmc", this, on_read, on_write, on_seek, on_close, on_size, nullptr, nullptr));
    if (tiff_) messages_.start_decoding();
    check(tiff_ != nullptr);
  }
  TiffHandle(const TiffHandle&) = delete;
  TiffHandle& operator=(const TiffHandle&) = delete;

  TIFF* get() const { return tiff_.get(); }

  /// `T` must be the type that libtiff has for the tag.
  template <class T>
  T tag(std::uint32_t number, T otherwise = 0) const {
    TIFFGetField(get(), number, &otherwise);
    return otherwise;
  }

  /// Follows a call of libtiff, which often claims success after an error or a short read.
  void check(bool succeeded) const {
    if (read_error_) std::rethrow_exception(read_error_);
    const char* problem = messages_.problem();
    if (problem != nullptr || !succeeded) file_.damaged(excerpt(problem != nullptr ? problem : "libtiff refuses it"));
  }

 private:
  static TiffHandle& from(thandle_t self) { return *static_cast<TiffHandle*>(self); }

  static tmsize_t on_read(thandle_t self, void* to, tmsize_t count) {
    TiffHandle& handle = from(self);
    try {
      const auto at = static_cast<Index>(std::min<toff_t>(handle.at_, toff_t{1} << 62));
      handle.file_.need(at + count);
      handle.file_.read(at, count, to);
      handle.at_ += static_cast<toff_t>(count);
      return count;
    } catch (...) {  // it must not pass through C
      if (!handle.read_error_) handle.read_error_ = std::current_exception();
      return 0;
    }
  }

  static toff_t on_seek(thandle_t self, toff_t offset, int whence) {
    toff_t& at = from(self).at_;
    return at = offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? at : on_size(self));
  }

  static toff_t on_size(thandle_t self) { return static_cast<toff_t>(from(self).file_.size()); }
  static tmsize_t on_write(thandle_t /*self*/, void* /*from*/, tmsize_t /*count*/) { return 0; }
  static int on_close(thandle_t /*self*/) { return 0; }

  const ImageFile& file_;
  toff_t at_ = 0;
  std::exception_ptr read_error_;
  TiffMessages messages_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace samegrad::detail
