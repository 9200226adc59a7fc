#pragma once

#include "compiler/equations/Rewriting.h"

namespace heddle::compiler {

/// Builds equations on integers as a user could write them, for later passes to plan.
class EquationBuilder : public Builder {
public:
  /// They go in front of `user`. `prefix` starts their names, and `note` says what they are for.
  EquationBuilder(Operation *user, std::string prefix, std::string note)
      : Builder(user), user(user), prefix(std::move(prefix)), note(std::move(note)) {}

  void goBefore(Operation *other) { setInsertionPoint(user = other); }

  /// A temporary of `i32`.
  Value declare(StringRef name, ArrayRef<IndexSpec> indices);
  /// Leaves the builder in the body. `around` may first make an operation to hold the equation.
  expr::EquationOp start(ArrayRef<IndexSpec> indices, function_ref<Operation *()> around = nullptr);
  Value define(StringRef name, ArrayRef<IndexSpec> indices, function_ref<Value(ValueRange)> body);

  struct Term {
    Value value, where = {};
  };
  Value reduce(expr::Combiner combiner, const plan::Expr &extent, function_ref<Term(Value)> termAt);

  /// Gives 0 outside the tensor.
  Value read(Value tensor, ValueRange first, ValueRange rest = {});
  Value is(Value a, Value b) { return apply(expr::Function::Equal, {a, b}); }
  Value atMost(Value a, Value b) { return apply(expr::Function::LessEqual, {a, b}); }
  Value oneIf(Value condition) { return convert(condition, DType::i32); }

private:
  Operation *user;
  std::string prefix, note;
};

} // namespace heddle::compiler
