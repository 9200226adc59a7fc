#pragma once

#include "runtime/plan/DType.h"
#include "runtime/plan/Expr.h"

namespace heddle::plan {

/// Each dimension is below this.
constexpr std::int64_t dimensionLimit = std::int64_t{1} << 31;

/// The rows of a `sparse` tensor are padded to a multiple of this many dense columns.
constexpr std::int64_t sparseColumnMultiple = 256;

struct Parameter {
  std::string name;
  DType type = DType::f32;
  std::vector<Expr> shape;
  bool isOutput = false;
  bool isSparse = false;
  /// Only for a scalar.
  std::optional<Number> defaultValue;

  /// An input without brackets is passed by value; an output without them is a tensor of rank 0.
  bool isScalar() const { return !isOutput && shape.empty(); }
};

/// Something that a call's sizes and scalars must satisfy, such as a read being in range.
struct Requirement {
  Expr holds;
  /// The whole diagnostic, with its source line and caret.
  std::string message;
};

/// What a caller must know of a kernel. Its expressions are over sizes and integer scalars.
struct Signature {
  std::string name;
  /// Inputs, then outputs.
  std::vector<Parameter> parameters;
  std::vector<std::string> sizes;
  std::vector<Requirement> requirements;

  const Parameter *find(std::string_view parameter) const;
};

/// As it is written after the name, such as "f16[N, K] sparse".
std::string declarationOf(const Parameter &parameter);

/// All that a call gives values to: the sizes, then for each parameter either its name, or its
/// address and its strides.
std::vector<std::string> variablesOf(const Signature &signature);

/// The variable for a tensor's stride, counted in elements. For a packed type, the strides of all
/// but the last dimension count bytes, and the last is 1.
Expr strideOf(std::string_view tensor, std::size_t dimension);

/// The bytes of one run along a tensor's last dimension, as it is stored.
Expr rowBytesOf(const Parameter &tensor);

/// The variable for a tensor's address.
Expr addressOf(std::string_view tensor);

} // namespace heddle::plan
