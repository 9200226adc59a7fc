#pragma once

#include "compiler/frontend/Literal.h"
#include "compiler/frontend/Source.h"

/// A file as it is written.
///
/// An expression is postfix code for a stack machine rather than a tree, so that whatever reads one
/// is a loop, and a chain of 100,000 additions needs no more stack than a single one:
///
///     sum[k where k < n](x[k]) + 1        Open  k n <  k x[]  Close  1 +
namespace heddle::frontend::syntax {

struct Name {
  std::string_view text;
  Span span;
};

enum class Opcode : std::uint8_t {
  Number,
  /// `true` or `false`.
  Truth,
  Name,
  /// Takes `count` subscripts, and then a fallback if `hasOption`.
  Read,
  Call,
  /// Applies `function` to `count` values. `>` and `>=` are `Less` and `LessEqual`, swapped.
  Operator,
  /// `and`, `or` and `not`, which make conditions of their operands.
  Logic,
  /// Brings the indices of the reduction `binders[count]` into scope.
  Open,
  /// Takes a `where` if `hasOption`, and then a term.
  Close,
};

struct Step {
  Opcode opcode;
  /// The token that stands for it.
  Name name;
  std::uint32_t count = 0;
  Function function{};
  Literal value;
  bool hasOption = false;
  bool isSwapped = false;
  /// A comparison that another follows leaves its right operand on top of its result.
  bool keepsRight = false;
  bool isInSubscript = false;
};

struct Binder;

struct Expression {
  std::vector<Step> steps;
  std::vector<std::vector<Binder>> binders;
  /// Its first token.
  Span start;
};

/// `i` or `i < size`.
struct Binder {
  Name name;
  std::optional<Expression> extent;
};

struct Parameter {
  Name name;
  DType type{};
  std::vector<Expression> shape;
  bool isOutput = false, isSparse = false;
  std::optional<Number> defaultValue;
};

struct Argument {
  std::optional<Name> keyword;
  Expression value;
};

/// `a, b = callee(x, size = 3)`
struct Call {
  std::vector<Name> results;
  Name callee;
  std::vector<Argument> arguments;
};

/// `y = f(x)` has both a value and a call, since only the meaning of `f` tells which it is. What
/// can only be a call has a value of no steps.
struct Equation {
  Name tensor;
  std::vector<Binder> indices;
  Expression value;
  std::optional<Call> call;
};

struct Kernel {
  Name name;
  std::vector<Parameter> parameters;
  std::vector<Equation> equations;
};

struct Def {
  Name name;
  std::vector<Name> parameters;
  Expression body;
};

struct File {
  /// Without their quotation marks.
  std::vector<Name> imports;
  std::vector<Def> defs;
  std::vector<Kernel> kernels;
  Span end;
};

/// The result points into the source's text.
File parse(const Source &source);

} // namespace heddle::frontend::syntax
