#pragma once

#include "dialects/Mlir.h"
#include "runtime/plan/DType.h"
#include "runtime/plan/Expr.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/expr/ExprDialect.h.inc"
#include "dialects/expr/ExprEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/expr/ExprAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/expr/ExprTypes.h.inc"
#define GET_OP_CLASSES
#include "dialects/expr/ExprOps.h.inc"

namespace heddle::expr {

Type typeOf(MLIRContext *context, DType type);
/// Of a scalar, or of the elements of a tile.
DType dtypeOf(Type type);
inline DType dtypeOf(Value value) { return dtypeOf(value.getType()); }

/// Whether every value of `from` is one of `to`.
bool holdsAll(DType to, DType from);

/// `value`, converted to `type`.
mlir::TypedAttr numberAttr(Number value, Type type);
std::optional<Number> constantOf(Value value);
bool isConstant(Value value, double number);

/// The value that changes nothing under `combiner`.
Number neutralOf(Combiner combiner, DType type);
Function functionOf(Combiner combiner);
bool givesBool(Function function);
/// Given the type of the last operand.
DType resultTypeOf(Function function, DType operand);

/// The operation that defines `value`, if it applies `function`.
ApplyOp matchApply(Value value, Function function);

/// The extent and the name of an index of an equation or a reduction.
plan::Expr extentOf(Value index);
StringRef nameOfIndex(Value index);

/// Whether it is all that a launch does, and no pass may fuse its equations with others.
inline bool isSettledWork(Operation *op) { return isa<RecurrenceOp, ScatterOp, SortOp>(op); }

/// The declaration behind any views.
TensorOp declarationOf(Value tensor);
plan::Expr addressOf(Value tensor);
inline TensorType tensorTypeOf(Value tensor) { return cast<TensorType>(tensor.getType()); }

} // namespace heddle::expr
