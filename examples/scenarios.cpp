// Five training scripts that go wrong in PyTorch, each run on one device and on several. They are in scenarios/.
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "device.hpp"
#include "samegrad/io.hpp"
#include "scenarios/detached_layer.hpp"
#include "scenarios/mean_teacher.hpp"
#include "scenarios/per_sample.hpp"
#include "scenarios/tensor_list.hpp"
#include "scenarios/tensor_rate.hpp"

namespace sg = samegrad;
using scenario::Findings;

struct Options {
  std::vector<std::string> names{"detached_layer", "tensor_rate", "mean_teacher", "per_sample", "tensor_list"};
  int devices = 4;
  int epochs = 20;
  std::uint64_t seed = 0;
  std::string inputs;
  std::string csv;
};

template <class D>
Findings per_sample_table(const std::string& inputs, const sg::parallel::Local<D>& devices) {
  sg::StateDict problem = sg::nn::Linear<double, D>(32, 16).state_dict();
  problem.set("x", sg::randn<double>({128, 32}, D{}));
  problem.set("y", sg::randn<double>({128, 16}, D{}));
  if (!inputs.empty()) problem = sg::io::load(inputs);
  Findings table;
  for (const auto& [name, reduction] :
       {std::pair{"mean", sg::Reduction::mean}, {"sum", sg::Reduction::sum}, {"none", sg::Reduction::none}}) {
    for (const int batch : {256, 128, 64, 16}) {
      Findings run = scenario::per_sample<D>(problem, reduction, batch, 25, devices);
      table["first loss"] = run["first loss"];
      table[std::string("final loss at batch 256 128 64 16: ") + name].push_back(run["final loss"][0]);
    }
  }
  return table;
}

template <class D>
Findings run(const std::string& name, const Options& options, int count) {
  const sg::parallel::Local devices{sg::devices<D>(count)};
  const sg::parallel::Reproducible same_bits;
  sg::manual_seed(options.seed);
  if (name == "detached_layer") return scenario::detached_layer<double, D>(devices);
  if (name == "tensor_rate")
    return scenario::tensor_rate<D>({.epochs = options.epochs, .progress = true}, devices, same_bits);
  if (name == "per_sample") return per_sample_table(options.inputs, devices);
  if (name == "tensor_list") return scenario::tensor_list<double, D>(16, 12, 5, devices);
  const sg::Tensor inputs = sg::randn<float>({options.epochs, 16, 32}, D{});
  const sg::Tensor targets = sg::rand<float>({options.epochs, 16, 32}, D{});
  return scenario::mean_teacher(scenario::normalised_layers<sg::Mixed<sg::f16>, D>(16, 32), inputs, targets, devices,
                                same_bits);
}

/// Prints the last five values of each quantity, and writes them all.
void report(const std::string& name, const std::map<int, Findings>& runs, std::ofstream& csv) {
  std::printf("%s\n", name.c_str());
  for (const auto& quantity : runs.begin()->second) {
    std::printf("  %s\n", quantity.first.c_str());
    for (const auto& [count, found] : runs) {
      const std::vector<double>& values = found.at(quantity.first);
      std::printf("    on %d %s%s", count, count == 1 ? "device: " : "devices:", values.size() > 5 ? " ..." : "");
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (i + 5 >= values.size()) std::printf(" %.10g", values[i]);
        if (csv.is_open()) csv << name << ',' << count << ',' << quantity.first << ',' << i << ',' << values[i] << '\n';
      }
      std::printf("\n");
    }
  }
}

int main(int argc, char** argv) try {
  CLI::App app("Runs five training scripts that go wrong in PyTorch, on one device and on several");
  Options options;
  app.option_defaults()->always_capture_default();
  app.add_option("scenarios", options.names, "Which to run")->check(CLI::IsMember(options.names));
  app.add_option("--devices", options.devices, "How many to compare with one")->check(CLI::Range(1, 64));
  app.add_option("--epochs", options.epochs, "Steps of tensor_rate and mean_teacher")->check(CLI::PositiveNumber);
  app.add_option("--seed", options.seed);
  app.add_option("--inputs", options.inputs, "A safetensors file of weight, bias, x and y for per_sample");
  app.add_option("--csv", options.csv, "A file for every value that was found");
  const example::DeviceOption device(app);
  CLI11_PARSE(app, argc, argv);

  std::ofstream csv;
  if (!options.csv.empty()) {
    csv.open(options.csv);
    csv.precision(17);
    csv << "scenario,devices,quantity,index,value\n";
  }
  for (const std::string& name : options.names) {
    if (!csv.flush()) break;
    std::map<int, Findings> runs;
    for (const int count : {1, options.devices}) {
      runs[count] = device.run([&]<class D>(D) { return run<D>(name, options, count); });
    }
    report(name, runs, csv);
  }
  if (!csv.flush()) throw sg::Error("cannot write " + options.csv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
