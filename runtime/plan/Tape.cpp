#include "runtime/plan/Tape.h"

#include "runtime/plan/Message.h"

namespace heddle::plan {

Tape::Tape(std::vector<std::string> inputs) : inputNames(std::move(inputs)) {
  for (const std::string &name : inputNames)
    knownInputs.emplace(name, count++);
}

std::optional<Tape::Slot> Tape::findInput(std::string_view name) const {
  auto found = knownInputs.find(name);
  return found == knownInputs.end() ? std::nullopt : std::optional(found->second);
}

Tape::Slot Tape::add(const Expr &expr) {
  std::optional<Slot> sum;
  for (const Term &term : expr.polynomial().terms) {
    std::optional<Slot> product;
    if (term.coefficient != 1 || term.factors.empty())
      product = addConstant(term.coefficient);
    for (const auto &atom : term.factors) {
      Slot factor = addAtom(atom);
      product = product ? addStep(Operation::Multiply, {*product, factor}) : factor;
    }
    sum = sum ? addStep(Operation::Add, {*sum, *product}) : *product;
  }
  return sum ? *sum : addConstant(0);
}

Tape::Slot Tape::addAtom(const std::shared_ptr<const Atom> &atom) {
  if (atom->operation == Operation::Variable) {
    std::optional<Slot> input = findInput(atom->name);
    if (!input)
      fail("the launch plan uses '", atom->name, "', which no call provides");
    return *input;
  }
  if (auto found = knownAtoms.find(atom); found != knownAtoms.end())
    return found->second;
  std::array<Slot, 3> operands{};
  for (std::size_t i = 0; i < atom->operands.size(); ++i)
    operands[i] = add(atom->operands[i]);
  return knownAtoms[atom] = addStep(atom->operation, operands);
}

Tape::Slot Tape::addConstant(Wide value) {
  auto [constant, isNew] = knownConstants.try_emplace(value, count);
  if (isNew)
    constantSlots.emplace_back(count++, value);
  return constant->second;
}

Tape::Slot Tape::addStep(Operation operation, std::array<Slot, 3> operands) {
  auto [step, isNew] = knownSteps.try_emplace({operation, operands}, count);
  if (isNew)
    program.push_back({operation, count++, operands});
  return step->second;
}

void Tape::run(Values &values) const {
  for (auto [slot, value] : constantSlots)
    values[slot] = value;
  for (const auto &[operation, result, operands] : program) {
    Wide a = values[operands[0]], b = values[operands[1]];
    // Nearly all divisors are powers of two, and wide division is slow.
    bool isPowerOfTwo = b > 0 && b <= INT64_MAX && (b & (b - 1)) == 0;
    if (operation == Operation::Mod && isPowerOfTwo)
      values[result] = a & (b - 1);
    else if (operation == Operation::FloorDiv && isPowerOfTwo)
      values[result] = a >> __builtin_ctzll(static_cast<std::uint64_t>(b));
    else
      values[result] = compute(operation, a, b, values[operands[2]]);
  }
}

} // namespace heddle::plan
