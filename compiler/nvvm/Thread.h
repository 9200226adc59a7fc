#pragma once

#include "compiler/targets/Target.h"
#include "dialects/tile/Tile.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace heddle::compiler {

namespace LLVM = mlir::LLVM;
namespace NVVM = mlir::NVVM;

/// One thread's share of a tile, or any other list of scalars.
using Values = SmallVector<Value>;

/// Builds the program of one thread, in the LLVM and NVVM dialects.
class Thread : public mlir::ImplicitLocOpBuilder {
public:
  Thread(Operation *before, const Target &target)
      : ImplicitLocOpBuilder(before->getLoc(), before), target(target) {}

  /// How a register holds the type. `tf32` is an `f32`, and types of at most 8 bits but `bool` are
  /// an `i8`.
  Type registerType(DType type);
  /// How memory holds it: the same, but a byte for `bool` too.
  Type memoryType(DType type) { return type == DType::boolean ? getI8Type() : registerType(type); }

  Value constant(Type type, int64_t value);
  Value constant(Number value, DType type);
  Value real(Type type, double value);
  Value i32(int64_t value) { return constant(getI32Type(), value); }

  template <typename Op>
  Value make(Value a, Value b) {
    return Op::create(*this, a, b);
  }
  template <typename Op>
  Value make(Value a, int64_t b) {
    return Op::create(*this, a, constant(a.getType(), b));
  }
  Value add(Value a, auto b) { return make<LLVM::AddOp>(a, b); }
  Value sub(Value a, auto b) { return make<LLVM::SubOp>(a, b); }
  Value mul(Value a, auto b) { return make<LLVM::MulOp>(a, b); }
  Value div(Value a, auto b) { return make<LLVM::UDivOp>(a, b); }
  Value rem(Value a, auto b) { return make<LLVM::URemOp>(a, b); }
  Value bitAnd(Value a, auto b) { return make<LLVM::AndOp>(a, b); }
  Value bitOr(Value a, auto b) { return make<LLVM::OrOp>(a, b); }
  Value bitXor(Value a, auto b) { return make<LLVM::XOrOp>(a, b); }
  Value shl(Value a, auto b) { return make<LLVM::ShlOp>(a, b); }
  Value shr(Value a, auto b) { return make<LLVM::LShrOp>(a, b); }
  Value compare(LLVM::ICmpPredicate how, Value a, Value b) {
    return LLVM::ICmpOp::create(*this, how, a, b);
  }
  Value compare(LLVM::ICmpPredicate how, Value a, int64_t b) {
    return compare(how, a, constant(a.getType(), b));
  }
  Value equal(Value a, auto b) { return compare(LLVM::ICmpPredicate::eq, a, b); }
  Value below(Value a, auto b) { return compare(LLVM::ICmpPredicate::ult, a, b); }
  /// A null condition is true.
  Value both(Value a, Value b) { return a && b ? bitAnd(a, b) : a ? a : b; }
  Value select(Value c, Value a, Value b) { return LLVM::SelectOp::create(*this, c, a, b); }
  Value inAllLanes(Value condition) {
    return NVVM::VoteSyncOp::create(*this, getI1Type(), i32(-1), condition,
                                    NVVM::VoteSyncKind::all);
  }
  /// The value in the lane whose number is this one's less `distance`, or xor it.
  Value shuffle(NVVM::ShflKind kind, Value value, int distance);
  Value resize(Value integer, unsigned bits, bool isSigned = false);
  Value bitcast(Value value, Type type);

  /// Joins elements into words of 32 bits, or into one smaller word; wider elements stay apart.
  Values pack(ValueRange elements);
  Values unpack(ValueRange words, Type element);

  Value intrinsic(const llvm::Twine &name, Type result, ValueRange inputs);
  /// Calls a function of libdevice.
  Value library(const llvm::Twine &name, ValueRange inputs);

  /// What an instruction may do beyond giving its results.
  enum class Effect : std::uint8_t { None, Ordered };
  /// One instruction that NVVM lacks, or lacks a predicated form of. In `text`, `$0` and on are
  /// `results`, then `updated`, then `inputs`. Gives the results, then the new `updated`.
  Values ptx(const llvm::Twine &text, Effect effect, mlir::TypeRange results, ValueRange updated,
             ValueRange inputs);
  /// An ordered instruction with no results, run only if `condition` is null or true.
  void ptxIf(Value condition, const llvm::Twine &text, ValueRange inputs);
  /// `{$first, ...}`.
  static std::string operandList(int first, int count);

  void when(Value condition, function_ref<void()> body);
  Values choose(Value condition, function_ref<Values()> ifTrue, function_ref<Values()> ifFalse);
  /// Runs `body` on the carried values for as long as `goesOn`, which is asked first.
  Values loop(ValueRange initial, function_ref<Value(ValueRange)> goesOn,
              function_ref<Values(ValueRange)> body);

  /// A variable, which LLVM later turns into registers.
  Value variable(Value initial);
  Value get(Value variable) { return LLVM::LoadOp::create(*this, getI32Type(), variable); }
  void set(Value variable, Value value) { LLVM::StoreOp::create(*this, value, variable); }

  const Target &target;

private:
  Block *newBlock(mlir::TypeRange arguments = {});
};

} // namespace heddle::compiler
