// The one way in which an operation reaches its kernel, for whole and for split tensors.
//
// An operation says along which dimension of each input and output the work divides, and gives a kernel on whole
// arrays. For y = x W:
//
//   Array y = over_rows("linear", {rows(x, 0), whole(w)}, new_rows(kind, {n, m}, 0), kernel);
//   Array dw = over_rows("linear", {rows(x, 0), rows(dy, 0)}, new_addends(kind, w.shape), kernel);
//
// If some input is split along its stated dimension, the kernel runs once for each shard that has rows, and the other
// inputs are sliced, moved or copied to match. Otherwise it runs once, after any split input has been gathered.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "samegrad/autograd/observer.hpp"
#include "samegrad/core/list.hpp"
#include "samegrad/tensor/split/summation.hpp"

namespace samegrad::detail {

struct RowInput {
  const Array* array;
  int axis;
};

/// Each shard reads its own rows along `axis`. `unsplit` means `whole(a)`. An undefined array stays undefined.
inline RowInput rows(const Array& a, int axis) { return {&a, axis}; }
/// Each shard reads all of it.
inline RowInput whole(const Array& a) { return {&a, unsplit}; }

struct RowOutput {
  enum class Rule { by_rows, summed, unsummed, per_shard };

  const Kind* kind = nullptr;  // null: not wanted, and undefined in the kernel and in the result
  Shape shape;
  Shape order;
  Rule rule = Rule::by_rows;
  int axis = unsplit;
  const Array* existing = nullptr;

  /// Dense in this order, and not row-major.
  RowOutput in_order(const Shape& memory_order) const { return {kind, shape, memory_order, rule, axis, existing}; }
  RowOutput when(bool wanted) const { return wanted ? *this : RowOutput{}; }
};

// New outputs are uninitialised, and `shape` is that of the whole.

/// Each shard writes its own rows along `axis`, where the extent is that of the inputs' rows.
inline RowOutput new_rows(const Kind* kind, const Shape& shape, int axis) {
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::by_rows, axis};
}
/// Each shard writes all of it, and the result is the whole sum. Floating or int64.
inline RowOutput new_sum(const Kind* kind, const Shape& shape) {
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::summed};
}
/// The same for the gradient of a `whole` input, which `Backward::send` takes unsummed.
inline RowOutput new_addends(const Kind* kind, const Shape& shape) {
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::unsummed};
}
/// Each shard writes [1, shape...], and the result is the whole [shards with rows, shape...].
inline RowOutput new_per_shard(const Kind* kind, Shape shape) {
  shape.insert(0, 1);
  return {kind, shape, row_major(shape.rank()), RowOutput::Rule::per_shard, 0};
}
/// Each shard writes its rows of `a`, which decides how the work divides: state the inputs' rows along `a.axis`.
inline RowOutput into(const Array& a) { return {a.kind, {}, {}, RowOutput::Rule::by_rows, a.axis, &a}; }

/// What a kernel is given: whole arrays on one device. Inputs that had to move are dense in the order that they had.
struct Shard {
  std::span<const RowInput> inputs;
  std::span<const Array> outputs;
  int device;
  Index first_row;  // among the whole's rows
  int ordinal;      // among the shards that have rows

  const Array& in(std::size_t i) const { return *inputs[i].array; }
  const Array& out(std::size_t i = 0) const { return outputs[i]; }
};

/// May run on several threads at once.
using ShardKernel = FunctionRef<void(const Shard&)>;

inline void check_same_device(const char* op, const Form& a, const Form& b) {
  if (a.device != b.device) fail(op, "tensors are on different devices: ", a.device_name(), " and ", b.device_name());
}

namespace row_runner {

SG_DETAIL_OUTLINE inline void run_whole(int device, List<RowInput> inputs, List<RowOutput> outputs,
                                        std::span<Array> results, ShardKernel kernel) {
  for (std::size_t j = 0; j < outputs.size(); ++j) {
    const RowOutput& out = outputs[j];
    if (out.kind != nullptr)
      results[j] = out.existing ? *out.existing : new_array(out.kind, device, out.shape, out.order);
  }
  kernel({inputs, results, device, 0, 0});
}

SG_DETAIL_OUTLINE inline void run_gathered(const char* op, int device, List<RowInput> inputs, List<RowOutput> outputs,
                                           std::span<Array> results, ShardKernel kernel) {
  std::vector<Array> arrays(inputs.size());
  std::vector<RowInput> wholes(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    arrays[i] = gathered(op, *inputs[i].array);
    wholes[i] = whole(arrays[i]);
  }
  run_whole(device, wholes, outputs, results, kernel);
}

inline Array new_output(const char* op, const RowOutput& out, const Form& lead) {
  if (out.kind == nullptr) return {};
  if (out.existing != nullptr) return *out.existing;
  Form form{out.kind, lead.device, out.axis, out.shape, {}, lead.partition};
  if (out.rule == RowOutput::Rule::per_shard) {
    std::vector<Index> bounds{0};
    for (int s = 0; s < lead.group().size(); ++s) bounds.push_back(bounds.back() + (lead.partition->rows(s) > 0));
    form.shape[out.axis] = bounds.back();
    form.partition = make_ref<Partition>(lead.partition->group, std::move(bounds));
  } else if (out.rule != RowOutput::Rule::by_rows) {
    form.axis = addends;
  } else if (out.axis < 0 || out.shape[out.axis] != lead.shape[lead.axis]) {
    fail(op, "an output of shape ", out.shape, " cannot be split like an input of shape ", lead.shape);
  }
  return new_like(form, out.kind, out.order);
}

SG_DETAIL_OUTLINE inline void run_split(const char* op, const Form& lead, List<RowInput> inputs,
                                        List<RowOutput> outputs, std::span<Array> results, ShardKernel kernel) {
  const Partition& partition = *lead.partition;
  Group& group = lead.group();
  if (group.communicator) group.communicator->trace(Fingerprint().add(op).add(lead.shape).value());

  Index elements = 0;
  std::vector<Array> placed;
  placed.reserve(inputs.size());
  for (const auto& [array, axis] : inputs) {
    if (!array->defined() || axis < 0) {
      placed.push_back(gathered(op, *array));
    } else if (array->shape[axis] == lead.shape[lead.axis]) {
      placed.push_back(distributed(op, *array, axis, lead.partition));
    } else {
      fail(op, "an input of shape ", array->shape, " cannot be split like one of shape ", lead.shape);
    }
    elements += array->numel();
  }
  for (std::size_t j = 0; j < outputs.size(); ++j) {
    results[j] = new_output(op, outputs[j], lead);
    elements += results[j].numel();
  }

  {
    // Reserved up front: the shards point into these.
    const auto slots = static_cast<std::size_t>(group.end_local() - group.first_local());
    std::vector<Array> pieces;
    std::vector<RowInput> reads;
    std::vector<Shard> shards;
    pieces.reserve(slots * (inputs.size() + outputs.size()));
    reads.reserve(slots * inputs.size());
    for (int s = 0, ordinal = 0; s<group.end_local(); ordinal += partition.rows(s++)> 0) {
      if (s < group.first_local()) continue;
      if (partition.rows(s) == 0) {
        for (const Array& result : results) {
          if (result.axis == addends) fill_zero(result.piece(s));
        }
        continue;
      }
      const int device = group.slot(s).device;
      for (const Array& a : placed) {
        pieces.push_back(!a.defined() ? a : a.is_split() ? a.piece(s) : replica(op, a, device, group));
        reads.push_back(whole(pieces.back()));
      }
      for (const Array& result : results) pieces.push_back(result.defined() ? result.piece(s) : result);
      shards.push_back({std::span(reads).last(inputs.size()), std::span(pieces).last(outputs.size()), device,
                        partition.begin(s), ordinal});
    }
    lead.kind->on->run_shards(static_cast<Index>(shards.size()), elements,
                              [&](Index i) { kernel(shards[static_cast<std::size_t>(i)]); });
  }

  for (std::size_t j = 0; j < outputs.size(); ++j) {
    if (outputs[j].rule == RowOutput::Rule::summed) results[j] = sum_of_addends(op, std::move(results[j]));
    if (outputs[j].rule == RowOutput::Rule::per_shard) results[j] = gathered(op, results[j], &Traffic::reduced);
  }
}

}  // namespace row_runner

/// The general form, with one result for each output. Some input or existing output must be defined. Throws unless all
/// are on one device.
SG_DETAIL_OUTLINE inline void over_rows(const char* op, List<RowInput> inputs, List<RowOutput> outputs,
                                        std::span<Array> results, ShardKernel kernel) {
  const OpScope scope(op);
  const Form* first = nullptr;
  const Form* lead = nullptr;
  bool any_split = false;
  for (const auto& [array, axis] : inputs) {
    if (!array->defined()) continue;
    if (first == nullptr) first = array;
    check_same_device(op, *first, *array);
    if (!array->is_split()) continue;
    any_split = true;
    if (lead == nullptr && array->axis == axis && array->shape[axis] > 0) lead = array;
  }
  for (const RowOutput& output : outputs) {
    if (output.existing == nullptr) continue;
    if (first == nullptr) first = output.existing;
    check_same_device(op, *output.existing, *first);
    lead = output.existing->is_split() ? output.existing : nullptr;
    output.existing->mark_written();
  }
  if (first == nullptr) fail(op, "there is no tensor to work on");
  if (lead != nullptr) {
    row_runner::run_split(op, *lead, inputs, outputs, results, kernel);
  } else if (any_split) {
    row_runner::run_gathered(op, first->device, inputs, outputs, results, kernel);
  } else {
    row_runner::run_whole(first->device, inputs, outputs, results, kernel);
  }
  scope.produced(results);
}

inline Array over_rows(const char* op, List<RowInput> inputs, const RowOutput& output, ShardKernel kernel) {
  Array result;
  over_rows(op, inputs, {&output, 1}, {&result, 1}, kernel);
  return result;
}

/// `auto [y, mean] = over_rows(op, {...}, {new_rows(...), new_sum(...)}, kernel);`
template <std::size_t n>
std::array<Array, n> over_rows(const char* op, List<RowInput> inputs, const RowOutput (&outputs)[n],
                               ShardKernel kernel) {
  std::array<Array, n> results;
  over_rows(op, inputs, {outputs, n}, results, kernel);
  return results;
}

}  // namespace samegrad::detail
