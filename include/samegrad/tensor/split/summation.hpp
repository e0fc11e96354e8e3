// Adds up partial arrays. The slots are the leaves of a binary tree that depends only on their number, so
// under `Group::fixed_order` it does not matter which device or process adds which part of it.
#pragma once

#include <utility>
#include <vector>

#include "samegrad/tensor/split/move_rows.hpp"

namespace samegrad::detail {

constexpr int tree_middle(int begin, int end) { return begin + (end - begin + 1) / 2; }

/// The sum of the slots [begin, end). `known` gives the sums that are at hand, and an undefined array for others.
inline Array add_tree(const char* op, Group& group, int begin, int end, const Shape& order,
                      FunctionRef<Array(int, int)> known) {
  Array left = known(begin, end);
  if (left.defined()) return left;
  left = add_tree(op, group, begin, tree_middle(begin, end), order, known);
  Array right = add_tree(op, group, tree_middle(begin, end), end, order, known);
  if (right.device != left.device) {
    right = copy_to(right, right.kind, left.device);
    group.count(&Traffic::reduced, static_cast<Index>(right.bytes()), op);
  }
  accumulate(left, std::move(right), order);
  return left;
}

/// The sum of some of this process's terms, on the array's own device. Uses them up if it can.
inline Array add_local(const char* op, Array& terms, int begin, int end) {
  Group& group = terms.group();
  const bool owned = terms.pieces->has_one_owner();
  Array sum = add_tree(op, group, begin, end, terms.order(), [&](int first, int last) -> Array {
    if (last - first > 1) return {};
    Array& piece = terms.pieces->local[static_cast<std::size_t>(first - group.first_local())];
    return owned ? std::move(piece) : piece;
  });
  if (sum.device != terms.device) {
    sum = copy_to(sum, sum.kind, terms.device);
    group.count(&Traffic::reduced, static_cast<Index>(sum.bytes()), op);
  }
  return all_dense(sum, terms.order()) ? std::move(sum) : copy_of(sum, terms.order());
}

/// Sums several arrays of one dtype over the processes, as one message, while the caller does other work.
class Summation {
 public:
  SG_DETAIL_COMPILED Summation(const char* op, std::vector<Array> terms)
      : op_(op), group_(terms[0].partition->group), terms_(std::move(terms)) {
    const Kind* kind = terms_[0].kind;
    Fingerprint details;
    for (const Array& term : terms_) {
      elements_ += term.numel();
      details.add(term.shape).add(term.order());
    }
    group_->communicator->meet(text("sum ", elements_, " ", kind->dtype, " values for ", op), details);
    if (!group_->fixed_order && (kind->dtype == Dtype::float32 || kind->dtype == Dtype::float64)) {
      total_ = packed(group_->first_local(), group_->end_local());
      request_ = group_->communicator->all_reduce(message(total_, 0), kind->dtype);
      group_->count(&Traffic::reduced, static_cast<Index>(total_.bytes()), op_);
      return;
    }
    std::vector<Message> sends;
    std::vector<Message> receives;
    share_out(0, group_->size(), sends, receives);
    request_ = exchange(sends, receives);
  }

  void poll() const { request_->poll(); }

  /// The sums, as whole arrays. May be called once.
  SG_DETAIL_COMPILED std::vector<Array> finish() {
    std::exchange(request_, {})->wait();
    if (!subtrees_.empty()) add_and_share_back();
    std::vector<Array> sums;
    sums.reserve(terms_.size());
    for (Index offset = 0; const Array& term : terms_) {
      sums.push_back(window(total_, term, offset));
      offset += term.numel();
    }
    total_ = {};
    return sums;
  }

 private:
  /// A largest range of the tree that one rank holds, and this rank's share of its sum.
  struct Subtree {
    int begin;
    int end;
    Array share;
  };

  static Array window(Array flat, const Form& form, Index offset) {
    flat.shape = form.shape;
    flat.strides = dense_strides(form.shape, form.order());
    flat.offset += offset;
    return flat;
  }

  Array new_flat(Index length) const { return new_array(terms_[0].kind, terms_[0].device, {length}); }
  Index share_begin(int rank) const { return elements_ * rank / group_->ranks; }
  Index share_length(int rank) const { return share_begin(rank + 1) - share_begin(rank); }
  Array share(const Array& flat, int rank) const { return narrowed(flat, 0, share_begin(rank), share_length(rank)); }

  Array packed(int begin, int end) {
    Array flat;
    for (Index offset = 0; Array & term : terms_) {
      Array sum = add_local(op_, term, begin, end);
      if (terms_.size() == 1 && is_exclusive(sum)) {
        sum.shape = {elements_};
        sum.strides = {1};
        return sum;
      }
      if (!flat.defined()) flat = new_flat(elements_);
      copy_into(window(flat, term, offset), sum);
      offset += term.numel();
    }
    return flat;
  }

  // A reduce-scatter and an all-gather, written out so that the order of addition is ours.
  void share_out(int begin, int end, std::vector<Message>& sends, std::vector<Message>& receives) {
    const int owner = group_->slot(begin).rank;
    if (owner != group_->slot(end - 1).rank) {
      share_out(begin, tree_middle(begin, end), sends, receives);
      share_out(tree_middle(begin, end), end, sends, receives);
    } else if (owner == group_->rank) {
      const Array flat = packed(begin, end);
      for (int peer = 0; peer < group_->ranks; ++peer) {
        if (peer != owner) sends.push_back(message(share(flat, peer), peer));
      }
      subtrees_.push_back({begin, end, share(flat, owner)});
    } else {
      subtrees_.push_back({begin, end, new_flat(share_length(group_->rank))});
      receives.push_back(message(subtrees_.back().share, owner));
    }
  }

  void add_and_share_back() {
    auto next = subtrees_.begin();
    const Array mine = add_tree(op_, *group_, 0, group_->size(), {0}, [&](int begin, int end) -> Array {
      return next->begin == begin && next->end == end ? std::move((next++)->share) : Array{};
    });
    total_ = new_flat(elements_);
    copy_into(share(total_, group_->rank), mine);
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int peer = 0; peer < group_->ranks; ++peer) {
      if (peer == group_->rank) continue;
      sends.push_back(message(mine, peer));
      receives.push_back(message(share(total_, peer), peer));
    }
    group_->communicator->meet(text("share the sums for ", op_), {});
    exchange(sends, receives)->wait();
  }

  Ref<Request> exchange(std::vector<Message>& sends, std::vector<Message>& receives) const {
    for (auto* list : {&sends, &receives}) std::erase_if(*list, [](const Message& m) { return m.bytes == 0; });
    for (const Message& m : receives) group_->count(&Traffic::reduced, static_cast<Index>(m.bytes), op_);
    return group_->communicator->exchange(sends, receives);
  }

  const char* op_;
  Ref<Group> group_;
  std::vector<Array> terms_;
  Index elements_ = 0;
  std::vector<Subtree> subtrees_;
  Array total_;
  Ref<Request> request_;
};

inline Array add_up_shards(const char* op, Array terms) {
  if (!terms.group().communicator) return add_local(op, terms, 0, terms.group().size());
  std::vector<Array> one;
  one.push_back(std::move(terms));
  return std::move(Summation(op, std::move(one)).finish()[0]);
}

}  // namespace samegrad::detail
