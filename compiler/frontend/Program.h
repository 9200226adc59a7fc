#pragma once

#include "runtime/plan/Signature.h"

#include <memory>

/// A kernel once it is checked: names resolved, `def`s and calls expanded, conversions written out.
/// Nothing here is left to infer, so the evaluator and the compiler cannot disagree on types.
namespace heddle::frontend {

/// Positions in the vectors of `Program`.
using NodeId = std::int32_t;
using IndexId = std::int32_t;
using TensorId = std::int32_t;

struct Position {
  int line = 0, column = 0;
  /// Which of the program's files.
  int file = 0;
};

/// Scalar functions. Operands and result share one of `f64`, `f32`, `i64` and `i32`, except that
/// comparisons and `IsNan` give `bool`; `And`, `Or`, `Xor` and `Not` also work on `bool`; and
/// `Select` takes a `bool` and then two values of any one type. `Bits` takes an `f32` to an `i32`,
/// `FromBits` does the reverse, and `Random` takes two `i64` to an `f32`.
enum class Function : std::uint8_t {
  // clang-format off
  Add, Sub, Mul, Div, FloorDiv, Mod, Pow, Neg, Abs, Min, Max,
  And, Or, Xor, Not, ShiftLeft, ShiftRight, Popcount,
  Equal, NotEqual, Less, LessEqual, IsNan, Select,
  Exp, Exp2, Expm1, Log, Log2, Log1p, Sqrt, Rsqrt, Sin, Cos, Tanh, Erf, Floor, Ceil, Round,
  Bits, FromBits, Random,
  // clang-format on
};

enum class Reducer : std::uint8_t { Sum, Prod, Mean, LogSumExp, Max, Min, ArgMax, ArgMin };

struct Constant {
  Number value;
};
/// An `i64` expression of sizes.
struct Size {
  plan::Expr value;
};
/// A scalar parameter, in its declared type.
struct Scalar {
  std::int32_t parameter;
};
/// The value of an index, as `i64`.
struct IndexValue {
  IndexId index;
};
/// Subscripts are `i64`. Without a fallback the node has the tensor's type, and the signature's
/// requirements keep it in range. With one, it has the fallback's type, and the element is cast.
struct Read {
  TensorId tensor;
  std::vector<NodeId> subscripts;
  std::optional<NodeId> fallback;
};
/// Converts to the node's type.
struct Cast {
  NodeId operand;
};
struct Apply {
  Function function;
  std::vector<NodeId> operands;
};
/// The term has an arithmetic type, which is the node's too unless it is an `ArgMax` or `ArgMin`.
struct Reduce {
  Reducer reducer;
  std::vector<IndexId> indices;
  std::optional<NodeId> where;
  NodeId term;
};
/// `index` is already in scope. The maximum and the sum run over its whole extent.
struct Softmax {
  IndexId index;
  std::optional<NodeId> where;
  NodeId term;
};
/// Like a softmax it keeps its index. The term has an arithmetic type, and the node is an `i32`.
struct Rank {
  IndexId index;
  std::optional<NodeId> where;
  NodeId term;
};

struct Node {
  std::variant<Constant, Size, Scalar, IndexValue, Read, Cast, Apply, Reduce, Softmax, Rank> what;
  DType type;
  Position position;
  /// A division or a mean whose quotient may be approximated. Any other is correctly rounded.
  bool isRelaxed = false;
};

/// Each place that binds an index makes a new one.
struct Index {
  std::string name;
  plan::Expr extent;
};

struct Tensor {
  std::string name;
  DType type;
  std::vector<plan::Expr> shape;
  /// Its position in the signature, unless it is a temporary.
  std::optional<std::int32_t> parameter;
};

/// Defines the whole of one tensor. `value` has the tensor's type.
struct Equation {
  TensorId tensor;
  std::vector<IndexId> indices;
  NodeId value;
  Position position;
};

/// One dimension of a recurrence that must be walked in order.
struct Sweep {
  int dimension;
  bool isDescending;
};

/// One equation, or the equations of one cycle, in an order that serves reads of the same point.
struct Stage {
  std::vector<Equation> equations;
  /// Outermost first, and empty unless this is a cycle. Other dimensions are parallel.
  std::vector<Sweep> sweeps;
};

struct Program {
  /// The source, and then all that it imports.
  std::vector<std::string> files;
  plan::Signature signature;
  std::vector<Tensor> tensors;
  std::vector<Index> indices;
  /// Operands come before their users, and may have several within one equation.
  std::vector<Node> nodes;
  /// Each after the stages that it reads. Equations that no output needs are left out.
  std::vector<Stage> stages;
  /// What `normalForm` describes, if not this: the program with each untyped integer simply cast,
  /// and without the conditions that its softmax weights imply.
  std::shared_ptr<const Program> simplified;
};

} // namespace heddle::frontend
