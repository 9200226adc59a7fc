#include "runtime/plan/Signature.h"

#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::plan {

const Parameter *Signature::find(std::string_view parameter) const {
  auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
}

std::string declarationOf(const Parameter &parameter) {
  std::string shape;
  for (const Expr &extent : parameter.shape)
    shape += concat(shape.empty() ? "[" : ", ", extent);
  return concat(nameOf(parameter.type), shape, shape.empty() ? "" : "]",
                parameter.isSparse ? " sparse" : "");
}

std::vector<std::string> variablesOf(const Signature &signature) {
  std::vector<std::string> names = signature.sizes;
  for (const Parameter &parameter : signature.parameters) {
    names.push_back(parameter.isScalar() ? parameter.name : addressOf(parameter.name).str());
    for (std::size_t d = 0; d < parameter.shape.size(); ++d)
      names.push_back(strideOf(parameter.name, d).str());
  }
  return names;
}

Expr strideOf(std::string_view tensor, std::size_t dimension) {
  return Expr::variable(concat(tensor, ".stride", dimension));
}

Expr rowBytesOf(const Parameter &tensor) {
  Expr columns = tensor.shape.empty() ? 1 : tensor.shape.back();
  int bits = storageBits(tensor.type);
  if (!tensor.isSparse)
    return ceilDiv(columns * bits, 8);
  // Half of the values, and a bit for each column.
  Expr padded = roundUp(columns, sparseColumnMultiple);
  return floorDiv(padded * bits, 16) + floorDiv(padded, 8);
}

Expr addressOf(std::string_view tensor) { return Expr::variable(concat(tensor, ".address")); }

} // namespace heddle::plan
