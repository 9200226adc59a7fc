#pragma once

#include "compiler/analysis/Dependence.h"
#include "compiler/analysis/Facts.h"

/// A piece of work cut out of its program, as a kernel of its own. There it can be tried out,
/// compiled on another thread, and made to serve all the pieces that are like it.
namespace heddle::compiler {

/// What a piece of work takes from its program, in the order in which it first does.
struct Footprint {
  Footprint(Operation *work, const Facts &facts);

  /// For expressions about the isolated copy of `model`, whose key is the same: what their
  /// variables stand for in this piece.
  std::map<std::string, plan::Expr> variablesOf(const Footprint &model) const;

  SmallVector<expr::TensorOp> tensors;
  /// The floating-point scalars.
  SmallVector<StringRef> scalars;
  /// Equal exactly if two pieces differ only in names and source locations, and the example call
  /// lays out their tensors alike. It means something only within one `MLIRContext`.
  std::string key;
};

/// A kernel with a copy of `work` at its end. Each temporary lies at an offset that is a variable.
mlir::OwningOpRef<expr::KernelOp> isolate(Operation *work);

/// Copies `work` to `b`, with the views that it uses. `declare` gives the tensor to use for each.
Operation *copyWork(Builder &b, Operation *work, function_ref<Value(expr::TensorOp)> declare);

} // namespace heddle::compiler
