#include "samegrad/dlpack.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/tensors.hpp"

namespace dlpack_test {

void count_deletion(DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }

/// Another framework's [2, 2] tensor, one element into its memory.
struct Foreign {
  std::array<double, 7> values{0, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> shape{2, 2};
  std::array<std::int64_t, 2> strides{1, 3};
  int deletions = 0;
  DLManagedTensor managed{
      {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 64, 1}, shape.data(), strides.data(), 8}, &deletions, count_deletion};
};

/// The values as another framework sees them, which knows nothing of the library's stream.
std::vector<double> foreign_read(const DLTensor& tensor) {
  std::vector<double> values(static_cast<std::size_t>(tensor.shape[0]));
#ifdef SG_TEST_CUDA
  const sg::detail::cuda::DeviceGuard current(tensor.device.device_id);
  const sg::detail::cuda::Stream stream(tensor.device.device_id);
  cudaMemcpyAsync(values.data(), tensor.data, values.size() * sizeof(double), cudaMemcpyDeviceToHost, stream.get());
  cudaStreamSynchronize(stream.get());
#else
  std::copy_n(static_cast<const double*>(tensor.data), values.size(), values.data());
#endif
  return values;
}

TEST_CASE("to_dlpack shares a view's memory, and keeps it alive") {
  sg::Tensor<double> x = sg::arange<double>(6).reshape({2, 3});
  DLManagedTensor* exported = sg::to_dlpack(x.t().narrow(0, 1, 2));
  const DLTensor& view = exported->dl_tensor;
  CHECK(view.dtype.code == kDLFloat);
  CHECK(view.dtype.bits == 64);
  CHECK(sg::Shape{view.ndim, view.shape[0], view.shape[1], view.strides[0], view.strides[1]} ==
        sg::Shape{2, 2, 2, 1, 3});
  static_cast<double*>(view.data)[3] = -1;
  test::check_equal(x, {0, 1, 2, 3, -1, 5});
  x = {};
  test::check_equal(sg::from_dlpack<double>(exported), {1, -1, 2, 5});
  CHECK_ERROR(sg::to_dlpack(sg::ones<double>({1}).requires_grad_()), "detach");
}

TEST_CASE("from_dlpack shares memory, and lets go with the last view") {
  Foreign foreign;
  {
    const auto row = sg::from_dlpack<double>(&foreign.managed)[1];
    test::check_equal(row, {2, 5});
    row.zero_();
    CHECK(foreign.values == std::array<double, 7>{0, 1, 0, 3, 4, 0, 6});
    CHECK(foreign.deletions == 0);
  }
  CHECK(foreign.deletions == 1);
  foreign.managed.dl_tensor.strides = nullptr;
  test::check_equal(sg::from_dlpack<double>(&foreign.managed), {1, 0, 3, 4});
}

TEST_CASE("DLPack names a tensor's device, and hands over no memory with work pending") {
  constexpr bool on_host = std::is_same_v<test::Device, sg::Cpu>;
  static std::vector<double> at_deletion;
  static void (*release)(DLManagedTensor*);
  const test::Tensor<double> x = test::make<double>({3}, {1, 2, 3}) * 2;
  DLManagedTensor* exported = sg::to_dlpack(x);
  CHECK(exported->dl_tensor.device.device_type == (on_host ? kDLCPU : kDLCUDA));
  CHECK(exported->dl_tensor.device.device_id == 0);
  CHECK(foreign_read(exported->dl_tensor) == std::vector<double>{2, 4, 6});

  release = std::exchange(exported->deleter, [](DLManagedTensor* self) {
    at_deletion = foreign_read(self->dl_tensor);
    release(self);
  });
  sg::from_dlpack<double, test::Device>(exported).add_(1);
  CHECK(at_deletion == std::vector<double>{3, 5, 7});
}

TEST_CASE("from_dlpack refuses what it cannot share, and leaves it with the caller") {
  Foreign foreign;
  CHECK_ERROR(sg::from_dlpack<double>(nullptr), "null");
  CHECK_ERROR(sg::from_dlpack<std::int64_t>(&foreign.managed), "int64", "(2, 64, 1)");
  foreign.managed.dl_tensor.byte_offset = 4;
  CHECK_ERROR(sg::from_dlpack<double>(&foreign.managed), "aligned");
  foreign.strides[1] = -1;
  CHECK_ERROR(sg::from_dlpack<double>(&foreign.managed), "negative");
  foreign.managed.dl_tensor.device.device_type = kDLCUDA;
  CHECK_ERROR(sg::from_dlpack<double>(&foreign.managed), "host memory");
  CHECK(foreign.deletions == 0);
}

}  // namespace dlpack_test
