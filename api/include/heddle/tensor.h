#pragma once

#include "heddle/tensor_view.h"

#include <initializer_list>
#include <span>
#include <string_view>
#include <variant>

namespace heddle {

/// A tensor, a scalar or a size: `x`, `0.5`, or by name `{"X", x}`, `{"BINS", 256}`.
struct Argument {
  using Value = std::variant<TensorView, std::int64_t, double>;

  Argument(const TensorView &tensor) : value(tensor) {}
  template <std::integral Integer>
  Argument(Integer integer) : value(static_cast<std::int64_t>(integer)) {}
  Argument(double real) : value(real) {}
  Argument(std::string_view name, const Argument &unnamed) : name(name), value(unnamed.value) {}

  std::string_view name;
  Value value;
};

/// Refers to a braced list, a vector or an array of arguments, for the length of a call. Those
/// without a name take the kernel's parameters in order.
class Arguments : public std::span<const Argument> {
public:
  using span::span;
  Arguments(std::initializer_list<Argument> list) : span(list.begin(), list.size()) {}
};

} // namespace heddle
