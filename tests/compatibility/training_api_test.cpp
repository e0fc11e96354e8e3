// The public names of optimizers, mixed precision, parallelism, data and files. Read README.md before changing this.
#include <array>
#include <chrono>
#include <string>
#include <vector>

#include "compatibility/gives.hpp"
#include "samegrad/data.hpp"
#include "samegrad/dlpack.hpp"
#include "samegrad/io.hpp"

#ifdef SG_TEST_MPI
#include "samegrad/mpi.hpp"
#endif

namespace compatibility::training {

namespace optim = sg::optim;
namespace data = sg::data;
using Net = sg::nn::Linear<float, sg::Cpu>;

template <class T>
struct Descent {
  struct Options {
    optim::Scalar lr = 1;
    double scale = 1;
    void describe(const optim::OptionList& list) {
      list("scale", scale, optim::Range{.low = 0, .high = 2, .closed = true});
    }
  };
  static constexpr std::array state{"total"};
  T rate;

  SG_HOST_DEVICE Descent(const Options& options, std::int64_t /*step*/) : rate(T(options.lr * options.scale)) {}

  template <class V>
  SG_HOST_DEVICE void operator()(V& parameter, V gradient, V* kept) const {
    kept[0] += optim::math::fabs(gradient);
    parameter -= rate * kept[0];
  }
};

TEST_CASE("a user's update rule keeps working") {
  const Floats x = sg::ones<float>({1}).requires_grad_();
  optim::Optimizer<Descent, float, sg::Cpu> opt = optim::make_optimizer<Descent>(x, {.lr = 0.25, .scale = 2});
  x.set_grad(sg::full<float>({1}, -3));
  opt.step();
  opt.step();
  CHECK(x.item() == 1 - 0.5 * 3 - 0.5 * 6);
}

template <sg::io::Stateful... Objects>
void resumable(Objects&&... object) {
  (object.load_state_dict(object.state_dict()), ...);
}

inline void optimizers(const Net& net, const Floats& x) {
  const auto all = net.parameters();
  const optim::Betas betas{0.9, 0.99};
  // clang-format off
  resumable(
      optim::Sgd(all, {.lr = x, .momentum = 0, .dampening = 0, .weight_decay = 0, .nesterov = false, .maximize = false}),
      optim::Adam(x, {.lr = 1, .betas = betas, .eps = 0, .weight_decay = 0, .amsgrad = false, .maximize = false,
                      .decoupled_weight_decay = false}),
      optim::AdamW({x, x}, {.lr = 1, .betas = betas, .eps = 0, .weight_decay = 0, .amsgrad = false, .maximize = false}),
      optim::Adamax(all, {.lr = 1, .betas = betas, .eps = 0, .weight_decay = 0, .maximize = false}),
      optim::NAdam(all, {.lr = 1, .betas = betas, .eps = 0, .weight_decay = 0, .momentum_decay = 0,
                         .decoupled_weight_decay = false, .maximize = false}),
      optim::RAdam(all, {.lr = 1, .betas = betas, .eps = 0, .weight_decay = 0, .decoupled_weight_decay = false,
                         .maximize = false}),
      optim::Adagrad(all, {.lr = 1, .lr_decay = 0, .weight_decay = 0, .initial_accumulator_value = 0, .eps = 0,
                           .maximize = false}),
      optim::Adadelta(all, {.lr = 1, .rho = 0, .eps = 0, .weight_decay = 0, .maximize = false}),
      optim::RMSprop(all, {.lr = 1, .alpha = 0, .eps = 0, .weight_decay = 0, .momentum = 0, .centered = false,
                           .maximize = false}),
      optim::Adafactor(all, {.lr = 1, .beta2_decay = -1, .eps = {0, 1}, .d = 1, .weight_decay = 0, .maximize = false}),
      optim::Lion(all, {.lr = 1, .betas = betas, .weight_decay = 0, .maximize = false}),
      optim::Lamb(all, {.lr = 1, .betas = betas, .eps = 0, .weight_decay = 0, .maximize = false}),
      optim::Muon(all, {.lr = 1, .weight_decay = 0, .momentum = 0, .nesterov = false, .ns_coefficients = {1, 2, 3},
                        .eps = 0, .ns_steps = 1, .adjust_lr_fn = optim::AdjustLr::match_rms_adamw}));
  optim::Lbfgs lbfgs(all, {.lr = 1, .max_iter = 1, .max_eval = 1, .tolerance_grad = 0, .tolerance_change = 0,
                           .history_size = 1, .line_search_fn = optim::LineSearch::strong_wolfe, .maximize = false});
  // clang-format on
  gives<Floats>(lbfgs.step([&] { return x; }));
}

inline void stepping(Net& net, optim::AdamW<float, sg::Cpu>& opt, const Floats& x) {
  opt.zero_grad();
  opt.step();
  opt.step({.max_norm = 1, .norm_type = 2, .max_value = 1});
  opt.set_lr(x);
  opt.set_lr(0.1, 0);
  gives<optim::AdamWOptions>(opt.options(0), opt.add_group({"bias"}), opt.add_param_group(net.parameters()),
                             opt.add_group([](const std::string& name) { return name.empty(); }));
  gives<double>(opt.lr(0), opt.group_count(), opt.names(0).size());
  gives<Floats>(*opt.grad_norm(), optim::clip_grad_norm_(net.parameters(), 1, 2, true));
  optim::clip_grad_value_(net.parameters(), 1);

  sg::amp::GradScaler scaler({.init_scale = 2,
                              .growth_factor = 2,
                              .backoff_factor = 0.5,
                              .growth_interval = 1,
                              .enabled = true,
                              .min_scale = 1});
  gives<Floats>(scaler.scale(x));
  scaler.unscale_(opt);
  gives<bool>(scaler.step(opt, optim::Clip{}), scaler.is_enabled());
  scaler.update();

  optim::Ema ema(net, {.decay = 0.9});
  ema.set_decay(ema.decay() * scaler.get_scale());
  ema.update(net);
  ema.copy_to(net);
  resumable(scaler, ema);
}

inline void schedulers(optim::OptimizerBase& opt) {
  optim::LRScheduler schedule = optim::StepLR(opt, 1, 0.1);
  schedule.step();
  schedule.set_last_epoch(schedule.last_epoch());
  resumable(schedule, optim::MultiStepLR(opt, {1, 2}, 0.1), optim::ExponentialLR(opt, 0.9),
            optim::TensorLR(opt, Floats()), optim::ConstantLR(opt, 0.5, 1), optim::LinearLR(opt, 0.5, 1, 1),
            optim::PolynomialLR(opt, 1, 1), optim::CosineAnnealingLR(opt, 1, 0),
            optim::CosineAnnealingWarmRestarts(opt, 1, 1, 0),
            optim::LambdaLR(opt, [](std::int64_t /*step*/) { return 1.0; }),
            optim::SequentialLR(opt, {schedule, schedule}, {1}));
  // clang-format off
  resumable(optim::OneCycleLR(opt, 1, 10, {.pct_start = 0.3, .anneal_strategy = optim::Anneal::linear,
                                           .cycle_momentum = true, .base_momentum = 0, .max_momentum = 0.9,
                                           .div_factor = 1, .final_div_factor = 1, .three_phase = false}));
  optim::ReduceLROnPlateau plateau(opt, {.mode = optim::PlateauMode::max, .factor = 0.1, .patience = 1, .threshold = 0,
                                         .threshold_mode = optim::ThresholdMode::abs, .cooldown = 0, .min_lr = 0, .eps = 0});
  // clang-format on
  plateau.step(1.0);
  resumable(plateau);
  gives<std::vector<double>>(schedule.get_last_lr(), plateau.get_last_lr());
}

inline void parallelism(Net& net, const Floats& x) {
  namespace parallel = sg::parallel;
  sg::DataParallel dp(net, parallel::Local{sg::devices<sg::Cpu>(2)}, parallel::Reproducible{.shards = 8},
                      parallel::PerShardBatchNorm{}, parallel::Buckets{.bytes = 1});
  const auto local = dp.no_sync();
  dp.on_first_rank([] {});
  dp.reset_traffic();
  gives<Floats>(dp(x), dp.split(x, 0), sg::gather(x), dp.module().weight);
  gives<int>(dp.rank(), dp.size());
  const sg::Traffic moved = dp.traffic();
  gives<std::int64_t>(moved.scattered, moved.replicated, moved.reduced, moved.gathered, moved.last_gather.size());
  gives<data::Rank>(dp, data::Rank(0, 1));
  sg::io::save_checkpoint("file", {{"model", net}}, dp);
#ifdef SG_TEST_MPI
  const parallel::Mpi mpi(MPI_COMM_WORLD, {.timeout = std::chrono::seconds(1)});
  gives<int>(mpi.rank(), mpi.size(), sg::DataParallel(net, parallel::Mpi{}).rank());
#endif
}

inline void loading(const Bytes& image) {
  const data::TensorDataset set(data::load_idx<std::uint8_t>("file"), data::load_idx<std::int64_t>("file"));
  const data::ImageFolder folder("folder");
  static_assert(data::Dataset<data::ImageFolder>);
  const auto parts = data::random_split(set, {0.5, 0.5});
  gives<Bytes>(std::get<0>(set.get(0)), std::get<0>(data::load_cifar10("folder", {.train = false}).tensors()),
               std::get<0>(data::Subset(set, parts[0].indices()).get(0)), folder.get(0).first,
               data::load_image("file"));
  gives<std::string>(folder.classes()[0], folder.samples()[0].first);
  gives<Bytes>(data::center_crop(image, 2), data::random_crop(image, 2, {.padding = 1}), data::resize(image, {2, 2}),
               data::random_horizontal_flip(image, 0.5),
               data::random_resized_crop(image, 2, {.scale = {0.5, 1}, .ratio = {1, 2}}));

  data::DataLoader loader(
      data::transform(set, [](const Bytes& pixels) { return data::normalize(pixels, {0.5}, {0.5}); }),
      {.batch_size = 1, .shuffle = true, .num_workers = 1, .drop_last = true, .seed = 0, .prefetch_factor = 2}, {0, 1});
  for (const auto& [x, y] : loader) gives<Floats>(x, sg::cast<float>(y));
  loader.set_epoch(loader.epoch());
  gives<std::int64_t>(loader.size(), loader.dataset().size());
  resumable(loader);
}

inline void images() {
  namespace data = sg::data;
  gives<Floats>(
      data::load_image<float>("file", {.mode = data::ImageReadMode::unchanged}),
      data::ImageFolderOf<float>("folder", {.mode = data::ImageReadMode::rgb, .check_files = false}).get(0).first);
}

inline void options_of_members(const Floats& x) {
  gives<sg::Tensor<std::int64_t>>(x.argmax(1, {.keepdim = true}), x.argmin(1, {.keepdim = true}));
}

inline void files(Net& net, Floats& x, int& step, const sg::Profiler& profiler) {
  namespace io = sg::io;
  io::save("file", io::load("file"));
  io::save_npy("file", io::load_npy<float>("file"), {.fortran_order = true, .big_endian = true});
  io::save_trace("file", profiler);
  const std::vector<io::Part> parts{{"model", net}, {"tensor", x}, {"step", step}};
  io::save_checkpoint("file", parts);
  io::load_checkpoint("file", parts);
  gives<sg::StateDict>(io::load_part("file", "model"));
  gives<Floats>(sg::from_dlpack<float>(sg::to_dlpack(x)));
}

}  // namespace compatibility::training
