#pragma once

#include "compiler/analysis/Context.h"
#include "compiler/nvvm/Fragment.h"
#include "compiler/nvvm/Thread.h"

namespace heddle::compiler {

/// A place in shared memory. The constant is kept apart so that it ends up in the instruction.
struct SharedAddress {
  Value base;
  int offset = 0;
};

/// A launch while it is being lowered: its function, its arguments, and its values so far.
class Launch {
public:
  Launch(tile::LaunchOp op, Context &context);
  /// Ends the function, and adds the launch to the plan.
  void finish();

  /// A register tile is a thread's elements, in the order of its `Fragment`. A shared tile is its
  /// address.
  const Values &valuesOf(Value value) const { return values.at(value); }
  Value scalarOf(Value value) const { return valuesOf(value).front(); }
  void define(Value value, Values elements) { values[value] = std::move(elements); }
  Fragment fragmentOf(Type type) const { return {type, op}; }
  /// The elements of `value` that line up with those of a tile of type `type`.
  Values broadcast(Value value, Type type) const;

  /// Kernel arguments, which are added as they are first asked for.
  Value integer(const plan::Expr &value, int bits);
  Value real(StringRef scalar, Type type);
  Value step() { return addArgument(plan::StepArgument(), b.getI64Type()); }
  Value tensorMap(const plan::TensorMapArgument &map);
  /// The operand of `.L2::cache_hint` for reads of a tensor; null if they have none.
  Value cachePolicyFor(Value tensor);

  /// This thread's part of its position along an axis.
  Value positionAlong(StringAttr axis) { return positionAlong(axis, thread); }
  Value positionAlong(StringAttr axis, Value ofThread);
  /// True in one of each set of threads that agree in `bits`; null if each set has only one.
  Value isFirstAmongCopies(int bits);
  Value lane() { return b.rem(thread, tile::lanesPerWarp); }
  /// The number of this thread's warp among those of the block, in a form that is known to be
  /// uniform.
  Value warp() const { return uniformWarp; }
  int groupThreads() { return op.getWarps() * tile::lanesPerWarp; }
  int consumerThreads() { return groupThreads() * op.getConsumers(); }

  Value sharedAddress(int offset) { return b.add(sharedBase, offset); }
  /// The same place in another block of the cluster.
  Value inBlock(Value address, Value rank);
  Value pointerTo(SharedAddress address);
  Values loadShared(SharedAddress address, Type element, int count = 1);
  void storeShared(SharedAddress address, ValueRange elements);
  void synchroniseGroup();
  /// Orders this thread's accesses to shared memory with those of TMA and `wgmma`.
  void fenceAsyncProxy();
  /// A patient thread leaves its turns to others; another block's writes need a wider acquire.
  enum class Wait : std::uint8_t { Eager, Patient, ForCluster };
  void waitFor(Value barrier, Value parity, Wait how = Wait::Eager);
  void synchroniseWarp() { NVVM::SyncWarpOp::create(b, b.i32(-1)); }

  tile::LaunchOp op;
  Context &context;
  Thread b;
  LLVM::LLVMFuncOp function;
  /// The distinct functions that were outlined from it.
  SmallVector<LLVM::LLVMFuncOp> callees;
  plan::Launch description;
  /// The number of this thread among those that share its tile.
  Value thread;

private:
  Value addArgument(plan::Argument argument, Type type);

  DenseMap<Value, Values> values;
  std::map<std::string, Value> arguments;
  Value sharedBase, uniformWarp;
};

} // namespace heddle::compiler
