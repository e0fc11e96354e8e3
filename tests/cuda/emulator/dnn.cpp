// cuDNN's convolutions, from nothing but what the real library reads back from the descriptors.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "machine.hpp"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace test::emulator {
namespace {

using samegrad::Dtype;
using Extents = std::array<int, 4>;

void must(cudnnStatus_t status) { require(status == CUDNN_STATUS_SUCCESS, "cuDNN refuses a descriptor"); }

struct Operand {
  cudnnDataType_t type{};
  Extents extents{};
  Extents strides{};
  const void* data = nullptr;

  Operand(cudnnTensorDescriptor_t tensor, const void* memory) : data(memory) {
    must(cudnnGetTensor4dDescriptor(tensor, &type, &extents[0], &extents[1], &extents[2], &extents[3], &strides[0],
                                    &strides[1], &strides[2], &strides[3]));
  }
  Operand(cudnnFilterDescriptor_t filter, const void* memory) : data(memory) {
    cudnnTensorFormat_t format{};
    auto& [k, c, h, w] = extents;
    must(cudnnGetFilter4dDescriptor(filter, &type, &format, &k, &c, &h, &w));
    strides = format == CUDNN_TENSOR_NHWC ? Extents{h * w * c, 1, w * c, c} : Extents{c * h * w, h * w, w, 1};
  }

  Dtype dtype() const {
    return type == CUDNN_DATA_FLOAT ? Dtype::float32 : type == CUDNN_DATA_HALF ? Dtype::float16 : Dtype::bfloat16;
  }
  int size() const { return extents[0] * extents[1] * extents[2] * extents[3]; }
  int index(int n, int c, int h, int w) const {
    return n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3];
  }
};

enum Role : std::size_t { x, w, y };

struct Convolution {
  std::array<Operand, 3> operands;
  std::array<int, 2> padding{};
  std::array<int, 2> stride{};
  std::array<int, 2> dilation{};
  int groups = 1;
  bool tf32 = false;

  /// Each pass is a sum of products of two operands, over the same triples of indices.
  void run(Role result, double alpha, double beta) const {
    std::array<std::vector<double>, 3> values;
    for (const Role role : {x, w, y}) {
      const Operand& operand = operands[role];
      for (int i = 0; i < operand.size(); ++i) {
        values[role].push_back(role == result ? 0 : read(operand.dtype(), operand.data, i, tf32));
      }
    }
    const std::size_t first = (result + 1) % 3;
    const std::size_t second = (result + 2) % 3;
    for_each_term([&](const std::array<int, 3>& at) {
      values[result].data()[at[result]] += values[first].data()[at[first]] * values[second].data()[at[second]];
    });
    const Operand& out = operands[result];
    for (int i = 0; i < out.size(); ++i) {
      const double before = beta == 0 ? 0 : beta * read(out.dtype(), out.data, i);
      write(out.dtype(), const_cast<void*>(out.data), i, alpha * values[result].data()[i] + before);
    }
  }

  template <class Visit>
  void for_each_term(Visit visit) const {
    const auto [batch, outputs, height, width] = operands[y].extents;
    const auto [filters, inputs, taps_down, taps_across] = operands[w].extents;
    for (int pixel = 0; pixel < batch * height * width; ++pixel) {
      const int n = pixel / width / height;
      const int p = pixel / width % height;
      const int q = pixel % width;
      for (int tap = 0; tap < taps_down * taps_across; ++tap) {
        const int r = tap / taps_across;
        const int s = tap % taps_across;
        const int row = p * stride[0] + r * dilation[0] - padding[0];
        const int column = q * stride[1] + s * dilation[1] - padding[1];
        if (row < 0 || column < 0 || row >= operands[x].extents[2] || column >= operands[x].extents[3]) continue;
        for (int k = 0; k < filters; ++k) {
          const int first = k / (outputs / groups) * inputs;
          for (int c = 0; c < inputs; ++c) {
            visit({operands[x].index(n, first + c, row, column), operands[w].index(k, c, r, s),
                   operands[y].index(n, k, p, q)});
          }
        }
      }
    }
  }
};

// Every pass ranks its algorithms so that each rule of the choice is needed to reach the one that works. The first two
// numbers mean the same in all passes, and the others are the forward pass's.
constexpr int unrepeatable = 0;
constexpr int general = 1;
constexpr int greedy = CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
constexpr int refused_late = CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
constexpr std::size_t general_bytes = 1000;

cudnnStatus_t workspace_for(Role result, int algorithm, std::size_t* bytes) {
  *bytes = result == y && algorithm == greedy ? gpu_bytes : algorithm == general ? general_bytes : 0;
  return static_cast<cudnnStatus_t>(cudnn_statuses.workspace);
}

/// `transforms` are the pass's Winograd and FFT algorithms.
template <class Ranked>
cudnnStatus_t rank(Role result, std::initializer_list<int> transforms, int room, int* count, Ranked* ranked) {
  *count = 0;
  const auto add = [&](int algorithm, cudnnMathType_t math, int status = CUDNN_STATUS_SUCCESS) {
    if (*count == room) return;
    Ranked& entry = ranked[(*count)++] = {};
    entry.algo = static_cast<decltype(entry.algo)>(algorithm);
    entry.status = static_cast<cudnnStatus_t>(status);
    entry.mathType = math;
    entry.determinism = algorithm == unrepeatable ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
  };
  for (const int algorithm : transforms) add(algorithm, CUDNN_TENSOR_OP_MATH);
  add(unrepeatable, CUDNN_TENSOR_OP_MATH);
  add(general, CUDNN_TENSOR_OP_MATH, cudnn_statuses.entry != 0 ? cudnn_statuses.entry : CUDNN_STATUS_NOT_SUPPORTED);
  if (result == y) add(greedy, CUDNN_TENSOR_OP_MATH), add(refused_late, CUDNN_TENSOR_OP_MATH);
  add(general, CUDNN_DEFAULT_MATH);
  return static_cast<cudnnStatus_t>(cudnn_statuses.ranking);
}

struct Call {
  cudnnHandle_t handle;
  cudnnConvolutionDescriptor_t descriptor;
  int algorithm;
  void* workspace;
  std::size_t workspace_bytes;
  const void* alpha;
  const void* beta;
};

cudnnStatus_t convolve(const Call& call, Role result, cudnnTensorDescriptor_t x_is, const void* x_data,
                       cudnnFilterDescriptor_t w_is, const void* w_data, cudnnTensorDescriptor_t y_is,
                       const void* y_data) {
  if (cudnn_statuses.run != 0) return static_cast<cudnnStatus_t>(cudnn_statuses.run);
  if (cudnn_refuses || (result == y && call.algorithm == refused_late)) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  require(call.algorithm == general, "an unsuitable cuDNN algorithm was chosen");
  require(call.handle->stream->device == current_device(), "a cuDNN handle is used while another GPU is current");
  require(call.workspace_bytes >= general_bytes, "cuDNN's workspace is too small");
  require_on(current_device(), call.workspace, call.workspace_bytes);

  Convolution c{{Operand(x_is, x_data), Operand(w_is, w_data), Operand(y_is, y_data)}};
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t precision{};
  cudnnMathType_t math{};
  Extents expected{};
  must(cudnnGetConvolution2dDescriptor(call.descriptor, &c.padding[0], &c.padding[1], &c.stride[0], &c.stride[1],
                                       &c.dilation[0], &c.dilation[1], &mode, &precision));
  must(cudnnGetConvolutionGroupCount(call.descriptor, &c.groups));
  must(cudnnGetConvolutionMathType(call.descriptor, &math));
  must(cudnnGetConvolution2dForwardOutputDim(call.descriptor, x_is, w_is, &expected[0], &expected[1], &expected[2],
                                             &expected[3]));
  require(expected == c.operands[y].extents, "cuDNN expects another output shape");
  require(mode == CUDNN_CROSS_CORRELATION && precision == CUDNN_DATA_FLOAT, "cuDNN is asked for the wrong arithmetic");
  for (const Operand& operand : c.operands) {
    require_on(current_device(), operand.data,
               std::size_t(operand.size()) * samegrad::detail::size_of(operand.dtype()));
    require(reinterpret_cast<std::uintptr_t>(operand.data) % 16 == 0, "cuDNN is given misaligned memory");
  }
  require(c.operands[x].type == CUDNN_DATA_FLOAT || math == CUDNN_DEFAULT_MATH,
          "an algorithm is run in another mode than it was ranked in");
  c.tf32 = c.operands[x].type == CUDNN_DATA_FLOAT && math != CUDNN_FMA_MATH;

  const auto held = lock();
  ++totals.cudnn_calls;
  enqueue(call.handle->stream, [=, alpha = read(Dtype::float32, call.alpha, 0),
                                beta = read(Dtype::float32, call.beta, 0)] { c.run(result, alpha, beta); });
  return CUDNN_STATUS_SUCCESS;
}

using Images = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Settings = cudnnConvolutionDescriptor_t;

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return need_context(), *handle = new cudnnContext, CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return delete handle, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, Images, Filter, Settings, Images, int room,
                                                     int* count, cudnnConvolutionFwdAlgoPerf_t* ranked) {
  return rank(y,
              {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED,
               CUDNN_CONVOLUTION_FWD_ALGO_FFT, CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING},
              room, count, ranked);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, Filter, Images, Settings, Images, int room,
                                                          int* count, cudnnConvolutionBwdDataAlgoPerf_t* ranked) {
  return rank(x,
              {CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD, CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED,
               CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING},
              room, count, ranked);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, Images, Images, Settings, Filter, int room,
                                                            int* count, cudnnConvolutionBwdFilterAlgoPerf_t* ranked) {
  return rank(w,
              {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED,
               CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING},
              room, count, ranked);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Images, Filter, Settings, Images,
                                                      cudnnConvolutionFwdAlgo_t algorithm, std::size_t* bytes) {
  return workspace_for(y, algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter, Images, Settings, Images,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           std::size_t* bytes) {
  return workspace_for(x, algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, Images, Images, Settings, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                                             std::size_t* bytes) {
  return workspace_for(w, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Images x_is, const void* x_data,
                                      Filter w_is, const void* w_data, Settings settings,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, std::size_t bytes,
                                      const void* beta, Images y_is, void* y_data) {
  return convolve({handle, settings, algorithm, workspace, bytes, alpha, beta}, y, x_is, x_data, w_is, w_data, y_is,
                  y_data);
}
cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter w_is, const void* w_data,
                                           Images y_is, const void* y_data, Settings settings,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, std::size_t bytes,
                                           const void* beta, Images x_is, void* x_data) {
  return convolve({handle, settings, algorithm, workspace, bytes, alpha, beta}, x, x_is, x_data, w_is, w_data, y_is,
                  y_data);
}
cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Images x_is, const void* x_data,
                                             Images y_is, const void* y_data, Settings settings,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                                             std::size_t bytes, const void* beta, Filter w_is, void* w_data) {
  return convolve({handle, settings, algorithm, workspace, bytes, alpha, beta}, w, x_is, x_data, w_is, w_data, y_is,
                  y_data);
}

}  // extern "C"
}  // namespace test::emulator
