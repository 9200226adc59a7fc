#include "runtime/plan/Signature.h"

#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::plan {

const Parameter *Signature::find(std::string_view parameter) const {
  auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
}

Expr strideOf(std::string_view tensor, std::size_t dimension) {
  return Expr::variable(concat(tensor, ".stride", dimension));
}

Expr addressOf(std::string_view tensor) { return Expr::variable(concat(tensor, ".address")); }

} // namespace heddle::plan
