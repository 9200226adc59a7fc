#pragma once

// An instruction is decoded once, into a closure. Its decoding function takes the modifiers that it
// understands and asks for its operands; any that are left over make the instruction unknown.
//
//   {"xor", [](Decoder &d) { d.lanewise(d.takeType(), [](Word a, Word b) { return a ^ b; }); }}

#include "runtime/emulator/Warp.h"

#include <initializer_list>
#include <type_traits>

namespace heddle::emulator {

using Word = uint64_t;

class Symbols;

struct Address {
  Slot base;
  uint64_t offset;
  uint64_t significantBits;
  Space space;

  uint64_t of(const Warp &warp, int lane) const {
    return (warp[base][lane] + offset) & significantBits;
  }
};

/// A predicate operand, which may be written `!p`.
struct Condition {
  Slot slot;
  bool isNegated;

  Mask lanes(const Warp &warp) const { return warp.lanesWhere(slot) ^ (isNegated ? allLanes : 0); }
};

/// Hands out the modifiers and, from left to right, the operands of one instruction.
class Decoder {
public:
  Decoder(const syntax::Statement &statement, Symbols &symbols, const syntax::Module &module);

  std::string_view opcode;
  Instruction instruction;

  [[noreturn]] void reject(std::string_view reason) const;
  /// Rejects the instruction unless the module's target has it.
  void needs(int target, bool isTargetSpecific = false) const;
  /// Rejects the instruction unless all of it was understood.
  void finish() const;

  bool take(std::string_view modifier);
  void expect(std::string_view modifier);
  /// The place in `choices` of the modifier taken, or -1.
  int takeOneOf(std::initializer_list<std::string_view> choices);
  int expectOneOf(std::initializer_list<std::string_view> choices);
  /// The rest of the modifier that starts with `prefix`, or nothing.
  std::string_view takePrefixed(std::string_view prefix);
  std::optional<Type> takeOptionalType();
  Type takeType();
  std::optional<Rounding> takeRounding();
  std::optional<Reduction> takeReduction();
  Space takeSpace();
  /// Takes a scope and an order. Returns whether the access is strong, and whether it synchronises.
  std::pair<bool, bool> takeOrdering();

  size_t operandsLeft() const { return statement.operands.size() - nextOperand; }
  const syntax::Operand &peek() const;
  Slot source(Type type = u32Type);
  Slot destination();
  /// `a|b`, where the second may be absent.
  std::pair<Slot, Slot> destinationPair();
  /// A list in braces, or one operand. Any length will do if `count` is 0.
  std::vector<Slot> sources(Type type, size_t count = 0);
  std::vector<Slot> destinations(size_t count = 0);
  Condition condition();
  int64_t immediate();
  Slot constant(uint64_t value);
  /// `[a+4]`, or with `coordinates`, `[a, {x, y}]`.
  Address address(Space space, std::vector<Slot> *coordinates = nullptr);
  /// Indices into `Kernel::labels`: one for a label, many for a table of them.
  std::vector<uint32_t> labels();
  uint32_t returnLabel() const;

  /// Makes `run(warp, lanes)` the action.
  template <typename Run>
  void emit(Run run) {
    struct Closure final : Action {
      explicit Closure(Run run) : body(std::move(run)) {}
      void run(Warp &warp, Mask lanes) const override { body(warp, lanes); }
      Run body;
    };
    instruction.action.reset(new Closure(std::move(run)));
  }

  /// Makes `run(warp, lane)`, for one lane after another, the action.
  template <typename Run>
  void emitForEachLane(Run run) {
    emit([run = std::move(run)](Warp &warp, Mask lanes) {
      for (int lane : EachLane{lanes}) {
        warp.culprit = lane;
        run(warp, lane);
      }
    });
  }

  /// Decodes `d, a, b...` where each lane's `d` is `compute(a, b...)`. That takes up to four
  /// words, or else `arity` of them and some that it ignores.
  template <typename Compute>
  void lanewise(Type type, Compute compute, int arity = arityOf<Compute>()) {
    Slot result = destination();
    std::array<Slot, 4> in{};
    for (int i = 0; i < arity; ++i)
      in[i] = source(type);
    emit([=](Warp &warp, Mask lanes) {
      Word *d = warp[result];
      const Word *a = warp[in[0]], *b = warp[in[1]], *c = warp[in[2]], *e = warp[in[3]];
      for (int lane : EachLane{lanes}) {
        if constexpr (arityOf<Compute>() == 1)
          d[lane] = compute(a[lane]);
        else if constexpr (arityOf<Compute>() == 2)
          d[lane] = compute(a[lane], b[lane]);
        else if constexpr (arityOf<Compute>() == 3)
          d[lane] = compute(a[lane], b[lane], c[lane]);
        else
          d[lane] = compute(a[lane], b[lane], c[lane], e[lane]);
      }
    });
  }

  /// Runs the action emitted so far under a rounding mode of the host.
  void roundWith(Rounding rounding);

private:
  template <typename Compute>
  static constexpr int arityOf() {
    return std::is_invocable_v<Compute, Word>               ? 1
           : std::is_invocable_v<Compute, Word, Word>       ? 2
           : std::is_invocable_v<Compute, Word, Word, Word> ? 3
                                                            : 4;
  }

  const syntax::Operand &next();
  Slot read(const syntax::Operand &operand, Type type);
  Slot write(const syntax::Operand &operand);

  const syntax::Statement &statement;
  Symbols &symbols;
  const syntax::Module &module;
  std::vector<std::string_view> modifiers;
  size_t nextOperand = 0;
};

} // namespace heddle::emulator
