// Convolution by cuDNN: descriptors, and the choice of an algorithm that gives the same bits every time.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <concepts>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <tuple>
#include <vector>

#include "samegrad/backend/cuda/cudnn_status.cuh"
#include "samegrad/backend/cuda/tf32.cuh"
#include "samegrad/backend/cuda/transfer.cuh"
#include "samegrad/core/conv_args.hpp"

namespace samegrad::detail::cuda {

template <class Handle, auto destroy>
Owned<Handle, destroy> create(cudnnStatus_t (*make)(Handle*), const char* call) {
  Handle handle = nullptr;
  check(make(&handle), call);
  return Owned<Handle, destroy>(handle);
}

/// How many convolutions cuDNN has run. The plain kernel gives the same values, so tests can tell in no other way.
SG_DETAIL_SHARED inline std::atomic<std::int64_t> cudnn_runs{0};

struct SG_DETAIL_SHARED Dnn {
  explicit Dnn(int device) { check(cudnnSetStream(handle.get(), stream_of(device).get()), "cudnnSetStream"); }

  Owned<cudnnHandle_t, cudnnDestroy> handle = create<cudnnHandle_t, cudnnDestroy>(cudnnCreate, "cudnnCreate");
  std::mutex mutex;  // a handle serves one thread at a time
};

/// The numbers of elements in a convolution's tensors.
struct ConvSizes {
  explicit ConvSizes(const ConvShape& s)
      : input(s.batch * s.height.input * s.width.input * s.in_channels),
        weight(s.out_channels * s.height.kernel * s.width.kernel * (s.in_channels / s.groups)),
        output(s.batch * s.height.output() * s.width.output() * s.out_channels) {}

  Index input;
  Index weight;
  Index output;
};

/// cuDNN counts in `int`, and refuses an empty batch.
inline bool can_describe(const ConvShape& shape) {
  const ConvSizes sizes(shape);
  Index largest = std::max({sizes.input, sizes.weight, sizes.output});
  for (const ConvAxis& axis : {shape.height, shape.width}) {
    largest = std::max({largest, axis.stride, axis.dilation, axis.input + 2 * axis.padding});
  }
  return shape.batch > 0 && largest <= INT32_MAX;
}

class ConvDescriptors {
 public:
  ConvDescriptors(const ConvShape& s, cudnnDataType_t type, cudnnMathType_t math)
      : x_(images(type, s.batch, s.in_channels, s.height.input, s.width.input)),
        y_(images(type, s.batch, s.out_channels, s.height.output(), s.width.output())) {
    // Extents are given in NCHW order whatever the layout.
    check(cudnnSetFilter4dDescriptor(w(), type, CUDNN_TENSOR_NHWC, narrow(s.out_channels),
                                     narrow(s.in_channels / s.groups), narrow(s.height.kernel), narrow(s.width.kernel)),
          "cudnnSetFilter4dDescriptor");
    check(cudnnSetConvolution2dDescriptor(convolution(), narrow(s.height.padding), narrow(s.width.padding),
                                          narrow(s.height.stride), narrow(s.width.stride), narrow(s.height.dilation),
                                          narrow(s.width.dilation), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          "cudnnSetConvolution2dDescriptor");
    check(cudnnSetConvolutionGroupCount(convolution(), narrow(s.groups)), "cudnnSetConvolutionGroupCount");
    set_math(math);
  }

  void set_math(cudnnMathType_t math) {
    check(cudnnSetConvolutionMathType(convolution(), math), "cudnnSetConvolutionMathType");
  }

  cudnnTensorDescriptor_t x() const { return x_.get(); }
  cudnnFilterDescriptor_t w() const { return w_.get(); }
  cudnnTensorDescriptor_t y() const { return y_.get(); }
  cudnnConvolutionDescriptor_t convolution() const { return convolution_.get(); }

 private:
  using Images = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

  static int narrow(Index value) { return static_cast<int>(value); }

  static Images images(cudnnDataType_t type, Index n, Index c, Index h, Index w) {
    Images made = create<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>(cudnnCreateTensorDescriptor,
                                                                                "cudnnCreateTensorDescriptor");
    check(cudnnSetTensor4dDescriptor(made.get(), CUDNN_TENSOR_NHWC, type, narrow(n), narrow(c), narrow(h), narrow(w)),
          "cudnnSetTensor4dDescriptor");
    return made;
  }

  Images x_;
  Images y_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> w_ =
      create<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor>(cudnnCreateFilterDescriptor,
                                                                    "cudnnCreateFilterDescriptor");
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> convolution_ =
      create<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor>(cudnnCreateConvolutionDescriptor,
                                                                              "cudnnCreateConvolutionDescriptor");
};

// The three passes have calls of one form, on two sources and a result. `general` is the deterministic algorithm that
// takes the most shapes. `direct` are those that add up the products of a window. Winograd's and the FFT's transform
// whole tiles, so they round sums that would be exact, and spread a NaN beyond the windows that hold it.

struct SG_DETAIL_SHARED ForwardPass {
  using Ranked = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr const char* name = "cudnnConvolutionForward";
  static constexpr int algorithms = CUDNN_CONVOLUTION_FWD_ALGO_COUNT;
  static constexpr auto general = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  static constexpr std::array direct{general, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_GEMM,
                                     CUDNN_CONVOLUTION_FWD_ALGO_DIRECT};
  static constexpr auto rank = cudnnGetConvolutionForwardAlgorithm_v7;
  static constexpr auto workspace = cudnnGetConvolutionForwardWorkspaceSize;
  static constexpr auto run = cudnnConvolutionForward;
  static auto operands(const ConvDescriptors& d) { return std::tuple(d.x(), d.w(), d.y()); }
};

struct SG_DETAIL_SHARED BackwardInputPass {
  using Ranked = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr const char* name = "cudnnConvolutionBackwardData";
  static constexpr int algorithms = CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT;
  static constexpr auto general = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  static constexpr std::array direct{general, CUDNN_CONVOLUTION_BWD_DATA_ALGO_0};
  static constexpr auto rank = cudnnGetConvolutionBackwardDataAlgorithm_v7;
  static constexpr auto workspace = cudnnGetConvolutionBackwardDataWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardData;
  static auto operands(const ConvDescriptors& d) { return std::tuple(d.w(), d.y(), d.x()); }
};

struct SG_DETAIL_SHARED BackwardWeightPass {
  using Ranked = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr const char* name = "cudnnConvolutionBackwardFilter";
  static constexpr int algorithms = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT;
  static constexpr auto general = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
  static constexpr std::array direct{general, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3};
  static constexpr auto rank = cudnnGetConvolutionBackwardFilterAlgorithm_v7;
  static constexpr auto workspace = cudnnGetConvolutionBackwardFilterWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardFilter;
  static auto operands(const ConvDescriptors& d) { return std::tuple(d.x(), d.y(), d.w()); }
};

/// One pass for one shape. Algorithms come from cuDNN's heuristic, never from timing, so each run picks the same.
template <class Pass>
class ConvPlan {
 public:
  ConvPlan(cudnnHandle_t handle, const ConvShape& shape, cudnnDataType_t type, cudnnMathType_t math)
      : handle_(handle), descriptors_(shape, type, math) {
    const auto [a, b, result] = Pass::operands(descriptors_);
    constexpr int room = 2 * Pass::algorithms;  // with and without tensor cores
    std::array<typename Pass::Ranked, room> ranked{};
    int count = 0;
    const cudnnStatus_t status =
        Pass::rank(handle, a, b, descriptors_.convolution(), result, room, &count, ranked.data());
    if (!is_supported(status, Pass::name)) count = 0;
    for (const auto& entry : std::span(ranked).first(static_cast<std::size_t>(count))) {
      if (is_badly_installed(entry.status)) check(entry.status, Pass::name);
      if (std::find(Pass::direct.begin(), Pass::direct.end(), entry.algo) == Pass::direct.end()) continue;
      const bool suits = is_usable(entry.status) && entry.determinism == CUDNN_DETERMINISTIC;
      // An algorithm must run in the mode that it was ranked in. For float the mode is what keeps the precision.
      if (suits) consider(entry.algo, type == CUDNN_DATA_FLOAT ? math : entry.mathType, modest_workspace);
    }
    consider(Pass::general, math, SIZE_MAX);
  }

  /// result = pass(a, b) + beta * result. False if cuDNN has no kernel for it.
  bool run(int device, const void* a, const void* b, float beta, void* result) {
    const auto [a_is, b_is, result_is] = Pass::operands(descriptors_);
    const float alpha = 1;
    for (; !choices_.empty(); choices_.erase(choices_.begin())) {
      const Choice choice = choices_.front();
      descriptors_.set_math(choice.math);
      const Scratch<std::byte> workspace(device, static_cast<Index>(choice.bytes));
      const cudnnStatus_t status =
          Pass::run(handle_, &alpha, a_is, a, b_is, b, descriptors_.convolution(), choice.algorithm, workspace.data(),
                    choice.bytes, &beta, result_is, result);
      if (!is_supported(status, Pass::name)) continue;
      ++cudnn_runs;
      return true;
    }
    check(failure_, Pass::name);
    return false;
  }

 private:
  using Algorithm = decltype(Pass::Ranked::algo);
  static constexpr std::size_t modest_workspace = std::size_t{1} << 30;

  struct Choice {
    Algorithm algorithm;
    cudnnMathType_t math;
    std::size_t bytes;
  };

  /// One algorithm may fail where another works, as when it needs a newer GPU. If none works, that is the error.
  bool is_usable(cudnnStatus_t status) {
    if (is_badly_installed(status)) check(status, Pass::name);
    if (status != CUDNN_STATUS_SUCCESS && !lacks_kernel(status)) failure_ = status;
    return status == CUDNN_STATUS_SUCCESS;
  }

  void consider(Algorithm algorithm, cudnnMathType_t math, std::size_t most_bytes) {
    descriptors_.set_math(math);
    const auto [a, b, result] = Pass::operands(descriptors_);
    std::size_t bytes = 0;
    const cudnnStatus_t status = Pass::workspace(handle_, a, b, descriptors_.convolution(), result, algorithm, &bytes);
    if (is_usable(status) && bytes <= most_bytes) choices_.push_back({algorithm, math, bytes});
  }

  cudnnHandle_t handle_;
  ConvDescriptors descriptors_;
  std::vector<Choice> choices_;  // best first
  cudnnStatus_t failure_ = CUDNN_STATUS_SUCCESS;
};

template <class Pass>
class SG_DETAIL_SHARED ConvPlans {
 public:
  explicit ConvPlans(int device) : device_(device), dnn_(on_device<Dnn>(device)) {}

  bool run(const ConvShape& shape, cudnnDataType_t type, bool tf32, const void* a, const void* b, float beta,
           void* result) {
    // For float, cuDNN's default is what allows TF32.
    const cudnnMathType_t math = type != CUDNN_DATA_FLOAT ? CUDNN_TENSOR_OP_MATH
                                 : tf32                   ? CUDNN_DEFAULT_MATH
                                                          : CUDNN_FMA_MATH;
    const StreamGuard guard(device_);
    const std::lock_guard lock(dnn_.mutex);
    if (plans_.size() > most_plans) plans_.clear();
    const Key key{std::bit_cast<Extents>(shape), type, math};
    return plans_.try_emplace(key, dnn_.handle.get(), shape, type, math).first->second.run(device_, a, b, beta, result);
  }

 private:
  using Extents = std::array<Index, sizeof(ConvShape) / sizeof(Index)>;
  using Key = std::tuple<Extents, cudnnDataType_t, cudnnMathType_t>;
  static constexpr std::size_t most_plans = 4096;  // images of every size must not fill the host's memory

  int device_;
  Dnn& dnn_;
  std::map<Key, ConvPlan<Pass>> plans_;
};

/// A dense source, or a copy of it if it is misaligned: cuDNN's tensor-core kernels do not check.
template <class T>
struct AlignedSource {
  AlignedSource(int device, const T* from, Index count) : copied(device, is_aligned(from) ? 0 : count), data(from) {
    if (copied.data() == nullptr) return;
    copy_within(device, copied.data(), from, static_cast<std::size_t>(count) * sizeof(T));
    data = copied.data();
  }

  Scratch<T> copied;
  const T* data;
};

/// Runs a pass on sources of `a_size` and `b_size` elements, or returns false if cuDNN cannot.
template <class Pass, class T>
bool run_cudnn(int device, const ConvShape& shape, const T* a, Index a_size, const T* b, Index b_size, float beta,
               T* result, bool exact_in_tf32 = false) {
  // cuDNN has no channels-last backward kernels for double.
  if (std::same_as<T, double> || !can_describe(shape) || !is_aligned(result)) return false;
  constexpr cudnnDataType_t type = std::same_as<T, f16>    ? CUDNN_DATA_HALF
                                   : std::same_as<T, bf16> ? CUDNN_DATA_BFLOAT16
                                                           : CUDNN_DATA_FLOAT;
  const AlignedSource<T> first(device, a, a_size);
  const AlignedSource<T> second(device, b, b_size);
  return on_device<ConvPlans<Pass>>(device).run(shape, type, exact_in_tf32 || tf32_allowed, first.data, second.data,
                                                beta, result);
}

}  // namespace samegrad::detail::cuda
