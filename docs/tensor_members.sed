# Doxygen's filter for tensor.hpp: takes the base class that holds Tensor's members out of `detail`, which is left out.
/^template <class Self, class T, class D>$/,/^};$/ {
  /^template/i }
  /^};$/a namespace detail {
}
s/detail::TensorMembers/TensorMembers/
