// Every image format. No input may reach libtiff's global handlers, which print.
#include "fuzz/image.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  const auto never = [](const char* /*module*/, const char* /*format*/, std::va_list /*values*/) { require(false); };
  TIFFSetErrorHandler(never);
  TIFFSetWarningHandler(never);
  read_image(folder.write("input", bytes));
}
