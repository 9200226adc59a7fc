#pragma once

#include "runtime/plan/InlineArray.h"
#include "runtime/plan/Polynomial.h"

#include <array>

namespace heddle::plan {

/// Expressions flattened into straight-line steps over numbered slots, each shared part once.
/// A launch runs it, and a C header prints it.
///
///     (M + 127) // 128      slot 0 = M    1 = 127    2 = 0 + 1    3 = 128    4 = 2 // 3
class Tape {
public:
  using Slot = std::uint32_t;
  using Values = InlineArray<Wide, 1024>;

  struct Step {
    Operation operation;
    Slot result;
    std::array<Slot, 3> operands;
  };

  /// The inputs take the first slots.
  explicit Tape(std::vector<std::string> inputs = {});

  /// The slot that will hold its value. Throws `Error` if it has a variable that is no input.
  Slot add(const Expr &expr);

  /// `values` has `slotCount()` elements, of which the caller has filled the inputs.
  void run(Values &values) const;

  std::optional<Slot> findInput(std::string_view name) const;

  std::size_t slotCount() const { return count; }
  const std::vector<std::string> &inputs() const { return inputNames; }
  const std::vector<std::pair<Slot, Wide>> &constants() const { return constantSlots; }
  const std::vector<Step> &steps() const { return program; }

private:
  Slot addAtom(const std::shared_ptr<const Atom> &atom);
  Slot addConstant(Wide value);
  Slot addStep(Operation operation, std::array<Slot, 3> operands);

  std::vector<std::string> inputNames;
  std::vector<std::pair<Slot, Wide>> constantSlots;
  std::vector<Step> program;
  Slot count = 0;
  std::map<std::string, Slot, std::less<>> knownInputs;
  std::map<Wide, Slot> knownConstants;
  std::map<std::shared_ptr<const Atom>, Slot> knownAtoms;
  std::map<std::pair<Operation, std::array<Slot, 3>>, Slot> knownSteps;
};

} // namespace heddle::plan
