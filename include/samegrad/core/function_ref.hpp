// A non-owning callable, so that drivers which take a lambda need not be templates.
#pragma once

#include <type_traits>
#include <utility>

namespace samegrad::detail {

template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
  FunctionRef(const F& function)  // NOLINT(google-explicit-constructor)
      : object_(&function), call_([](const void* object, Args... args) -> Result {
          return (*static_cast<const F*>(object))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(object_, std::forward<Args>(args)...); }

 private:
  const void* object_;
  Result (*call_)(const void*, Args...);
};

}  // namespace samegrad::detail
