#pragma once

#include "compiler/mapping/Mapping.h"
#include "dialects/lane/Lane.h"

namespace heddle::compiler {

using Scalars = SmallVector<Value>;

/// Builds a launch as the program of one thread. A null condition is true throughout.
class LaneBuilder : public Builder {
public:
  /// Starts a launch in front of `work`.
  LaneBuilder(Operation *work, Context &context, StringRef name, const plan::Expr &clusters,
              int threads, int blocks = 1, bool isDependent = false);
  void finish();

  Value threadId() { return lane::ThreadIdOp::create(*this, getI32Type()); }
  Value truth() { return constant(int64_t(1), DType::boolean); }
  Value equal(Value a, Value b) { return apply(expr::Function::Equal, {a, b}); }
  Value combine(expr::Combiner how, Value a, Value b) { return apply(functionOf(how), {a, b}); }
  Value neutral(expr::Combiner how, DType type) { return constant(neutralOf(how, type), type); }
  Value unless(Value condition, Value value, Value otherwise) {
    return condition ? select(condition, value, otherwise) : value;
  }

  /// The narrowest type that counts this far, with room for a step of a loop.
  DType counterFor(const plan::Expr &count);
  /// The `i32` digits of a number, the last the fastest. The first is not reduced.
  Scalars digitsOf(Value number, ArrayRef<plan::Expr> radices);
  Value isInside(ValueRange subscripts, ArrayRef<plan::Expr> extents);

  Scalars loop(Value begin, Value end, Value step, ValueRange carried,
               function_ref<Scalars(Value, ValueRange)> body);
  void forEach(Value begin, Value end, Value step, function_ref<void(Value)> body);
  /// What `body` gives where the condition holds, and else `otherwise`.
  Scalars update(Value condition, ValueRange otherwise, function_ref<Scalars()> body);
  void when(Value condition, function_ref<void()> body);
  /// Makes a function of what `body` builds. None of its values may be used afterwards.
  void outline(function_ref<void()> body);
  /// Moves the pure work that does not change within a loop in front of it.
  static void hoistFrom(Operation *loop);

  Scalars load(Value tensor, ValueRange subscripts, Value condition, int count = 1);
  void store(Value value, Value tensor, ValueRange subscripts, Value condition,
             std::optional<expr::Combiner> combiner = {});
  /// Sets shared memory aside, and gives its offset.
  Value allocateShared(int64_t bytes);
  Scalars loadShared(Value offset, DType type, int count = 1);
  void storeShared(Value value, Value offset, Value condition = {},
                   std::optional<expr::Combiner> combiner = {}, Value rank = {});
  void barrier(lane::Scope scope) { lane::BarrierOp::create(*this, scope); }
  Value shuffle(lane::ShuffleMode mode, Value value, int distance) {
    return lane::ShuffleOp::create(*this, value.getType(), mode, value, distance);
  }

  Context &context;

private:
  expr::CombinerAttr attributeOf(std::optional<expr::Combiner> combiner);

  tile::LaunchOp launch;
};

/// Computes the values of equations at one point, each as it is first asked for.
class PointEmitter {
public:
  /// Gives a value that the form has in its own way, or null.
  using Override = std::function<Value(PointEmitter &, Value)>;

  explicit PointEmitter(LaneBuilder &b, Override override = nullptr)
      : b(b), override(std::move(override)) {}

  /// `isInside` promises that an index is within its extent.
  void bind(Value value, Value to, bool isInside = false);
  Value operator[](Value value);
  Scalars operator[](ValueRange values);

private:
  Value emit(Operation *op);
  Value emitRead(expr::ReadOp read);
  Value emitReduction(expr::ReduceOp loop, size_t depth, Value soFar);

  LaneBuilder &b;
  Override override;
  DenseMap<Value, Value> known;
  DenseSet<Value> inside;
};

} // namespace heddle::compiler
