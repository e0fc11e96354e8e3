// What check.py calls. Each function passes a file or a tensor through the library, and returns an error message or "".
#include <string>

#include "samegrad/dlpack.hpp"
#include "samegrad/io.hpp"

namespace {

namespace sg = samegrad;

const char* attempt(sg::detail::FunctionRef<void()> body) {
  static std::string message;
  message.clear();
  try {
    body();
  } catch (const sg::Error& error) {
    message = error.what();
  }
  return message.c_str();
}

}  // namespace

extern "C" {

const char* copy_state(const char* from, const char* to) {
  return attempt([&] { sg::io::save(to, sg::io::load(from)); });
}

const char* copy_npy(const char* from, const char* to, sg::Dtype dtype, bool fortran_order, bool big_endian) {
  return attempt([&] {
    sg::detail::visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
      if constexpr (!std::same_as<T, sg::bf16>)
        sg::io::save_npy(to, sg::io::load_npy<T>(from), {fortran_order, big_endian});
    });
  });
}

/// Replaces the tensor with its transpose, or with a copy of that.
const char* transpose(DLManagedTensor** tensor, sg::Dtype dtype, bool copy) {
  return attempt([&] {
    sg::detail::visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
      const sg::Tensor<T> view = sg::from_dlpack<T>(*tensor).t();
      *tensor = sg::to_dlpack(copy ? view.clone() : view);
    });
  });
}
}
