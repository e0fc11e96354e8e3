// The public names of tensors, autograd and operations. Read README.md before changing this.
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "compatibility/gives.hpp"
#include "samegrad/eigen.hpp"

namespace compatibility::tensors {

static_assert(sg::Element<float> && sg::Element<double> && sg::Element<sg::f16> && sg::Element<sg::bf16>);
static_assert(sg::Element<std::int64_t> && sg::Element<std::int32_t> && sg::Element<std::uint8_t> && sg::Element<bool>);
static_assert(sg::Floating<sg::f16> && sg::Device<sg::Cpu> && sg::Device<sg::Cuda> && sg::TensorLike<Floats>);
static_assert(std::same_as<sg::Tensor<float>, Floats> && std::same_as<Floats::value_type, float>);
static_assert(std::same_as<Floats::device_type, sg::Cpu> && sg::dtype_of<bool> == sg::Dtype::boolean);
static_assert(std::same_as<sg::Weight<sg::Mixed<sg::f16>>, float>);
static_assert(std::same_as<sg::Compute<sg::Mixed<sg::f16>>, sg::f16>);
static_assert(std::same_as<sg::Activation<sg::Mixed<sg::bf16>, sg::Cpu>, sg::Tensor<sg::bf16>>);
static_assert(std::derived_from<sg::OutOfMemory, sg::Error> && std::derived_from<sg::Error, std::runtime_error>);

TEST_CASE("the first program of the manual keeps its result") {
  auto x = sg::tensor<double>({1, 2, 3, 4}).reshape({2, 2});
  x.requires_grad_();
  const sg::Tensor y = x * x + 1;
  const sg::Tensor loss = sum(where(y > 6, y, 2 * y));
  loss.backward();
  CHECK(loss.item() == 41);
  REQUIRE(x.grad());
  CHECK(x.grad()->to_vector() == std::vector<double>{4, 8, 6, 8});
}

inline void settings() {
  const sg::OnDevice on{sg::Cpu{1}};
  const sg::NoGrad no_grad;
  const sg::EnableGrad enable_grad;
  const sg::DetectAnomaly detect;
  sg::manual_seed(0);
  sg::set_num_threads(sg::get_num_threads());
  sg::set_instruction_set(sg::get_instruction_set());
  sg::set_conv_algorithm(sg::get_conv_algorithm());
  sg::set_cache_limit(1, sg::Cpu{});
  sg::empty_cache(sg::Cpu{});
  const sg::MemoryStats stats = sg::memory_stats(sg::Cpu{});
  gives<std::size_t>(stats.allocated, stats.cached, stats.peak_allocated);
  gives<bool>(sg::is_grad_enabled(), sg::Cpu{} == sg::Cpu{1});
  gives<int>(sg::Cuda{1}.index());
  gives<std::vector<sg::Cpu>>(sg::devices<sg::Cpu>(2));
  gives<sg::InstructionSet>(sg::InstructionSet::portable, sg::InstructionSet::avx2, sg::InstructionSet::avx512);
  gives<sg::ConvAlgorithm>(sg::ConvAlgorithm::automatic, sg::ConvAlgorithm::direct);
  gives<sg::Dtype>(sg::Dtype::float32, sg::Dtype::float64, sg::Dtype::float16, sg::Dtype::bfloat16, sg::Dtype::int64,
                   sg::Dtype::int32, sg::Dtype::uint8);
  gives<std::string>(sg::cpu_info(), to_string(sg::Dtype::int32), to_string(sg::InstructionSet::avx2));
  gives<float>(sg::f16(1.5), sg::bf16(1.5));

  sg::Profiler profiler{sg::Cpu{}};
  profiler.stop();
  std::cout << profiler;
  const sg::ProfileEvent event = profiler.events()[0];
  const sg::ProfileTotal total = profiler.totals()[0];
  gives<std::string>(event.name, total.name);
  gives<double>(event.backward, event.depth, event.start, event.seconds, event.bytes, event.allocated);
  gives<double>(total.backward, total.calls, total.seconds, total.bytes, total.peak_allocated);
}

inline void factories(const Floats& x, sg::Cpu on) {
  gives<Floats>(sg::empty<float>({2}, on), sg::zeros<float>({2, 3U}, on), sg::ones<float>(x.shape(), on),
                sg::full<float>({}, 2, on), sg::eye<float>(2, on), sg::linspace<float>(0, 1, 3, on));
  gives<Floats>(sg::tensor<float>(1, on), sg::tensor<float>({{1, 2}, {3, 4}}), sg::tensor(std::vector<float>{1}, on));
  gives<Longs>(sg::arange<std::int64_t>(3), sg::arange<std::int64_t>(1, 3), sg::arange<std::int64_t>(1, 5, 2, on));
  gives<Floats>(sg::rand<float>({2}, on), sg::randn<float>({2}, on), sg::normal<float>(0, 1, {2}, on), bernoulli(x));
  gives<Longs>(sg::randint<std::int64_t>(0, 2, {2}, on), sg::randperm(3, on), multinomial(x, 1, {.replacement = true}));
  gives<Floats>(empty_like(x), zeros_like(x), ones_like(x), full_like(x, 2), rand_like(x), randn_like(x),
                randint_like(x, 0, 2));
}

inline void members(const Floats& x) {
  sg::Shape shape = std::vector<int>{1, 2};
  shape.push_back(3);
  shape.insert(0, 4);
  shape.erase(0);
  gives<std::int64_t>(shape[0], shape.size(), shape.rank(), shape.numel(), shape.back(), *shape.begin(), shape.empty());
  gives<sg::Shape>(x.shape(), x.strides());
  gives<std::int64_t>(x.size(0), x.dim(), x.numel());
  gives<bool>(x.defined(), x.is_contiguous(), x.is_split(), x.is_leaf(), x.requires_grad(), shape == x.shape());
  gives<sg::Cpu>(x.device());
  gives<float>(x.item());
  gives<std::vector<float>>(x.to_vector());
  gives<std::string>(to_string(x), to_string(shape));
  std::cout << x << shape;

  gives<Floats>(x.reshape({-1}), x.view({-1}), x.flatten(0, -1), x.squeeze(), x.squeeze(0), x.unsqueeze(0), x.t(), x[0],
                x.permute({1, 0}), x.transpose(0, 1), x.expand({2, 2}), x.narrow(0, 0, 1), x.slice(0, 0, 2, 1),
                x.select(0, 0), x.clone(), x.contiguous(), x.to(sg::Cpu{1}), x.detach());
  gives<Floats>(reshape(x, {-1}), flatten(x, 0, -1), squeeze(x), squeeze(x, 0), unsqueeze(x, 0), permute(x, {1, 0}),
                transpose(x, 0, 1), narrow(x, 0, 0, 1), select(x, 0, 0));
  gives<std::vector<Floats>>(x.split(1, 0), x.split({1, 2}, 0), x.chunk(2, 0), x.unbind(0), split(x, 1, 0),
                             split(x, {1, 2}, 0), chunk(x, 2, 0), unbind(x, 0));
  gives<Floats>(x += x[0], x -= x[0], x *= x[0], x /= x[0], x.add_(x), x.sub_(x), x.mul_(x), x.div_(x), x.clamp_(x, x),
                x.copy_(x), x.fill_(1), x.zero_(), x.uniform_(0, 1), x.normal_(0, 1), x.requires_grad_(true));
  gives<Longs>(sg::cast<std::int64_t>(x));

  x.backward({.retain_graph = true});
  x.backward(x, sg::BackwardOptions{});
  x.set_grad(x.grad());
  x.zero_grad();

  gives<std::span<const float>>(as_span(x));
  gives<Floats>(sg::from_span(as_writable_span(x), {-1}, sg::Cpu{}), sg::from_eigen(as_writable_eigen(x), sg::Cpu{}));
  gives<float>(as_eigen(x)(0, 0));
}

inline void elementwise(const Floats& x, const Mask& m) {
  gives<Floats>(x + 1, 1 - x, x * x, x / x, -x, neg(x), abs(x), sign(x), square(x), reciprocal(x), sqrt(x), rsqrt(x));
  gives<Floats>(exp(x), expm1(x), log(x), log2(x), log10(x), log1p(x), erf(x), floor(x), ceil(x), trunc(x), round(x));
  gives<Floats>(sin(x), cos(x), tan(x), asin(x), acos(x), atan(x), sinh(x), cosh(x), tanh(x), atan2(x, x));
  gives<Floats>(pow(x, 2), pow(x, x), remainder(x, 2), x % 2, floor_divide(x, 2), logaddexp(x, x), lerp(x, x, 0.5));
  gives<Floats>(maximum(x, x), minimum(x, x), clamp(x, 0, 1), clamp_min(x, 0), clamp_max(x, 1), where(m, x, 0));
  gives<Floats>(relu(x), relu6(x), leaky_relu(x, 0.1), elu(x, 1), gelu(x), gelu_tanh(x), silu(x), mish(x), sigmoid(x),
                logsigmoid(x), softplus(x, 1, 20), hardtanh(x, -1, 1), hardsigmoid(x), hardswish(x));
  gives<Mask>(x == 0, x != 0, x<0, x <= 0, x> 0, x >= 0, isnan(x), isinf(x), isfinite(x));
  gives<Mask>(m && !m, m || ~m, m & !m, m | !m, m ^ !m, logical_and(m, m), logical_or(m, m), logical_xor(m, m),
              logical_not(m));
}

inline void reductions(const Floats& x, const Mask& m) {
  gives<Floats>(sum(x), sum(x, 0), sum(x, {0, 1}, true), mean(x, 0, sg::ReduceOptions{.keepdim = true}), prod(x, 0));
  gives<Floats>(var(x, 0, {.correction = 0, .keepdim = true}), sg::std(x, 0, sg::VarianceOptions{}),
                norm(x, 2, 0, true));
  gives<Floats>(logsumexp(x, 0, true), amax(x, 0, true), amin(x, 0, true), max(x), min(x), cumsum(x, 0));
  gives<Longs>(sum(m), argmax(x), argmax(x, 0, true), argmin(x), argmin(x, 0, true));
  gives<Mask>(any(m, 0, true), all(m, 0, true), isclose(x, x, {.rtol = 0, .atol = 0, .equal_nan = true}));
  gives<bool>(equal(x, x), allclose(x, x, sg::CloseOptions{}));
}

inline void indexing(const Floats& x, const Longs& i, const Mask& m) {
  gives<Floats>(sg::cat({x, x + 1}, 0), sg::stack({x, x}, 0), sg::cat(x.unbind()), sg::stack(x.unbind()));
  gives<Floats>(sg::index(x, i), sg::index(x, m), index_select(x, 0, i), index_add(x, 0, i, x), gather(x, 0, i));
  gives<Floats>(scatter(x, 0, i, x), scatter(x, 0, i, 1), scatter_add(x, 0, i, x), embedding(i, x, {.padding_idx = 0}));
  gives<Floats>(masked_fill(x, m, 0), masked_select(x, m), tril(x, 0), triu(x, 0), sg::one_hot<float>(i, 2));
  gives<Floats>(flip(x, 0), roll(x, 1), roll(x, 1, 0), repeat(x, {2}), repeat_interleave(x, 2),
                repeat_interleave(x, 2, 0));
  gives<Floats>(index_put(x, i, x), index_put(x, m, x), diag(x), pixel_shuffle(x, 2), pixel_unshuffle(x, 2));
  const sg::ValuesAndIndices<float, sg::Cpu> best = topk(x, 1, 0, sg::TopkOptions{.largest = false});
  const auto [values, indices] = sort(x, 0, sg::SortOptions{.descending = true});
  gives<Floats>(best.values, values);
  gives<Longs>(best.indices, indices, argsort(x, 0, {}), one_hot(i, 2), nonzero(m));

  using Pad = sg::PadMode;
  using Resize = sg::InterpolateMode;
  gives<Pad>(Pad::reflect, Pad::replicate, Pad::circular);
  gives<Resize>(Resize::nearest_exact, Resize::linear, Resize::bilinear, Resize::trilinear, Resize::bicubic);
  gives<Floats>(pad(x, {1, 1}, {.mode = Pad::constant, .value = 1}),
                interpolate(x, {.size = {}, .scale_factor = 2, .mode = Resize::nearest, .align_corners = false}));
}

inline void dense(const Floats& x, const Mask& m) {
  const sg::Spatial<2> two{2, 2};
  gives<Floats>(matmul(x, x), linear(x, x), linear(x, x, x), softmax(x, 0), log_softmax(x, 0));
  gives<Floats>(dot(x, x), mm(x, x), bmm(x, x), outer(x, x), normalize(x, {.p = 2, .dim = 0, .eps = 1}),
                cosine_similarity(x, x, {.dim = 0, .eps = 1}));
  gives<Floats>(dropout(x, 0.5, true), dropout2d(x, 0.5, true));
  gives<Floats>(
      conv1d(x, x), conv1d(x, x, x, sg::ConvOptions<1>{}), conv2d(x, x), conv_transpose2d(x, x),
      conv2d(x, x, x, {.stride = two, .padding = {0, 1}, .dilation = 1, .groups = 1}),
      conv_transpose2d(x, x, x, {.stride = 2, .padding = 0, .output_padding = 1, .groups = 1, .dilation = 1}));
  const sg::MaxPoolOptions<2> largest{.stride = 1, .padding = 0, .dilation = 1, .ceil_mode = true};
  const sg::AvgPoolOptions<2> average{
      .stride = 1, .padding = 0, .ceil_mode = true, .count_include_pad = false, .divisor_override = 1};
  gives<Floats>(max_pool1d(x, 2), max_pool2d(x, 2, largest), avg_pool1d(x, 2), avg_pool2d(x, 2, average));
  gives<Floats>(adaptive_avg_pool1d(x, 1), adaptive_avg_pool2d(x, 1), adaptive_max_pool1d(x, 1),
                adaptive_max_pool2d(x, 1));
  gives<Floats>(batch_norm(x, x, x, x, x, {.training = true, .momentum = 0.1, .eps = 1e-5}),
                layer_norm(x, {2}, x, x, 1e-5), rms_norm(x, {2}, x, 1e-5), group_norm(x, 1, x, x, 1e-5));
  gives<Floats>(scaled_dot_product_attention(x, x, x, {.dropout_p = 0, .is_causal = true, .scale = 1}),
                scaled_dot_product_attention(x, x, x, m),
                scaled_dot_product_attention(x, x, x, x, sg::AttentionOptions{}));
}

inline void losses(const Floats& x, const Longs& i) {
  const sg::Reduction how = sg::Reduction::none;
  gives<sg::Reduction>(sg::Reduction::mean, sg::Reduction::sum, sg::Reduction::batchmean);
  gives<Floats>(cross_entropy(x, i, {.weight = x, .ignore_index = -1, .reduction = how, .label_smoothing = 0.1}),
                cross_entropy(x, x, sg::CrossEntropyOptions<float, sg::Cpu>{}),
                nll_loss(x, i, {.weight = x, .ignore_index = -1, .reduction = how}));
  gives<Floats>(mse_loss(x, x, {.reduction = how}), l1_loss(x, x, sg::LossOptions{}),
                smooth_l1_loss(x, x, {.reduction = how, .beta = 1}), huber_loss(x, x, {.reduction = how, .delta = 1}));
  gives<Floats>(binary_cross_entropy(x, x, {.weight = x, .reduction = how}),
                binary_cross_entropy_with_logits(x, x, {.weight = x, .reduction = how, .pos_weight = x}),
                kl_div(x, x, {.reduction = how, .log_target = true}));
}

struct Twice {
  SG_HOST_DEVICE static float value(float x) { return 2 * x; }
  SG_HOST_DEVICE static float derivative(float /*x*/) { return 2; }
};

struct Difference {
  SG_HOST_DEVICE static float value(float a, float b) { return a - b; }
  SG_HOST_DEVICE static float derivative(int argument, float /*a*/, float /*b*/) { return argument == 0 ? 1 : -1; }
};

inline void extensions(const Floats& x, const sg::Tensor<double>& wide) {
  gives<Floats>(sg::elementwise<Twice>(x), sg::elementwise<Difference>(x, x));
  gives<Floats>(
      sg::custom_op("name", x, {x}, {x}, [](const Floats&, const std::vector<Floats>& saved) { return saved; }));
  gives<bool>(sg::gradcheck([](const auto& one) { return one; }, wide, {.eps = 1e-6, .atol = 1e-6, .rtol = 1e-5}),
              sg::gradcheck([](const auto& several) { return several[0]; }, {wide, wide}, sg::GradcheckOptions{}));
}

inline void derivatives(const Floats& x, const sg::Tensor<double>& wide) {
  const auto f = [](const Floats& t) { return sum(t); };
  gives<std::vector<Floats>>(sg::autograd::grad(
      x, {x}, {.grad_outputs = {x}, .retain_graph = true, .create_graph = true, .allow_unused = true}));
  x.backward({.create_graph = true});
  gives<std::pair<Floats, Floats>>(sg::func::jvp(f, x, x), sg::func::vjp(f, x, x), sg::func::hvp(f, x, x));
  gives<Floats>(sg::func::jacobian(f, x), sg::func::hessian(f, x), sg::func::vjp(f, x).second(x), sg::recompute(f, x),
                sg::func::per_sample_grad(f, std::vector{x}, x).second[0], sg::map_rows(f, x), sg::sum_rows(f, x));
  gives<bool>(sg::gradgradcheck([](const auto& one) { return one; }, wide));
  x.retain_grad();
  gives<sg::HookHandle>(x.register_hook(f));
  gives<Floats>(sg::custom_op("name", x, std::tuple{x}, std::tuple{wide},
                              [](const Floats& g, const auto&) { return std::tuple{g}; }, {.differentiable = true}));
}

}  // namespace compatibility::tensors
