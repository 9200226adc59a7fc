#include "runtime/emulator/Decoder.h"

#include "runtime/emulator/Symbols.h"

#include <cfenv>
#include <span>
#include <utility>

namespace heddle::emulator {

using syntax::Operand;
using Symbol = Symbols::Symbol;

static std::span<const Operand> elementsOf(const Operand &operand) {
  return operand.kind == Operand::List ? std::span(operand.parts) : std::span(&operand, 1);
}

Decoder::Decoder(const syntax::Statement &statement, Symbols &symbols, const syntax::Module &module)
    : statement(statement), symbols(symbols), module(module) {
  std::string_view rest = statement.name;
  opcode = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(opcode.size()); !rest.empty();
       rest.remove_prefix(modifiers.back().size() + 1))
    modifiers.push_back(rest.substr(1, rest.find('.', 1) - 1));
  instruction.line = statement.line;
  if (!statement.guard.name.empty()) {
    const Symbol &guard = symbols.find(statement.guard.name);
    if (guard.bits != 1)
      reject("the guard is not a predicate");
    instruction.guard = guard.slot;
    instruction.isGuardNegated = statement.guard.isNegated;
  }
}

void Decoder::reject(std::string_view reason) const { refuse(CUDA_ERROR_INVALID_PTX, reason); }

void Decoder::needs(int target, bool isTargetSpecific) const {
  if (module.target < target || (isTargetSpecific && !module.isTargetSpecific))
    reject(concat("the instruction needs .target sm_", target, isTargetSpecific ? "a" : ""));
}

void Decoder::finish() const {
  if (!modifiers.empty())
    reject(concat("unknown modifier .", modifiers.front()));
  if (operandsLeft())
    reject("too many operands");
}

bool Decoder::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

void Decoder::expect(std::string_view modifier) { expectOneOf({modifier}); }

int Decoder::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (std::string_view modifier : modifiers) {
    const auto *choice = std::ranges::find(choices, modifier);
    if (choice != choices.end() && take(modifier))
      return static_cast<int>(choice - choices.begin());
  }
  return -1;
}

int Decoder::expectOneOf(std::initializer_list<std::string_view> choices) {
  int choice = takeOneOf(choices);
  if (choice < 0)
    reject(concat("unknown form: expected a modifier such as .", *choices.begin()));
  return choice;
}

std::string_view Decoder::takePrefixed(std::string_view prefix) {
  for (std::string_view modifier : modifiers)
    if (modifier.starts_with(prefix) && take(modifier))
      return modifier.substr(prefix.size());
  return {};
}

std::optional<Type> Decoder::takeOptionalType() {
  for (std::string_view modifier : modifiers)
    if (std::optional<Type> type = Type::named(modifier); type && take(modifier))
      return type;
  return std::nullopt;
}

Type Decoder::takeType() {
  std::optional<Type> type = takeOptionalType();
  if (!type)
    reject("a type is missing or unknown");
  return *type;
}

std::optional<Rounding> Decoder::takeRounding() {
  int choice = takeOneOf({"rn", "rz", "rm", "rp", "rna"});
  return choice < 0 ? std::nullopt : std::optional(static_cast<Rounding>(choice));
}

std::optional<Reduction> Decoder::takeReduction() {
  int choice = takeOneOf({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch"});
  return choice < 0 ? std::nullopt : std::optional(static_cast<Reduction>(choice));
}

Space Decoder::takeSpace() {
  constexpr Space spaces[] = {Space::Generic, Space::Global,        Space::Global, Space::Shared,
                              Space::Shared,  Space::ClusterShared, Space::Local,  Space::Param,
                              Space::Param,   Space::Param};
  Space space = spaces[1 + takeOneOf({"global", "const", "shared", "shared::cta", "shared::cluster",
                                      "local", "param", "param::entry", "param::func"})];
  if (space == Space::ClusterShared)
    needs(90);
  return space;
}

std::pair<bool, bool> Decoder::takeOrdering() {
  takeOneOf({"cta", "cluster", "gpu", "sys"});
  int order = takeOneOf({"weak", "relaxed", "volatile", "acquire", "release", "acq_rel", "sc"});
  return {order >= 1, order >= 2};
}

const Operand &Decoder::peek() const {
  if (!operandsLeft())
    reject("too few operands");
  return statement.operands[nextOperand];
}

const Operand &Decoder::next() {
  const Operand &operand = peek();
  ++nextOperand;
  return operand;
}

Slot Decoder::constant(uint64_t value) { return symbols.constant(value); }

Slot Decoder::read(const Operand &operand, Type type) {
  if (operand.kind >= Operand::List)
    reject("expected a register or a constant");
  if (operand.kind != Operand::Name)
    return constant(operand.constant(type));
  const Symbol &symbol = symbols.find(operand.name);
  if (symbol.kind == Symbol::Labels || operand.bits || operand.isNegated)
    reject(concat(operand.name, " cannot be used in this way"));
  instruction.reads.push_back(symbol.slot);
  return symbol.slot;
}

Slot Decoder::write(const Operand &operand) {
  if (operand.kind != Operand::Name || symbols.find(operand.name).kind != Symbol::Register)
    reject("the destination is not a register");
  return instruction.writes.emplace_back(symbols.find(operand.name).slot);
}

Slot Decoder::source(Type type) { return read(next(), type); }
Slot Decoder::destination() { return write(next()); }

std::pair<Slot, Slot> Decoder::destinationPair() {
  const Operand &operand = next();
  if (operand.kind != Operand::Pair)
    return {write(operand), sinkSlot};
  return {write(operand.parts[0]), write(operand.parts[1])};
}

std::vector<Slot> Decoder::sources(Type type, size_t count) {
  std::vector<Slot> slots;
  for (const Operand &element : elementsOf(next()))
    slots.push_back(read(element, type));
  if (slots.empty() || (count && slots.size() != count))
    reject(concat("expected ", count, " values in a list, found ", slots.size()));
  return slots;
}

std::vector<Slot> Decoder::destinations(size_t count) {
  std::vector<Slot> slots;
  for (const Operand &element : elementsOf(next()))
    slots.push_back(write(element));
  if (slots.empty() || (count && slots.size() != count))
    reject(concat("expected ", count, " registers in a list, found ", slots.size()));
  return slots;
}

Condition Decoder::condition() {
  Operand operand = next();
  bool isNegated = std::exchange(operand.isNegated, false);
  return {read(operand, predType), isNegated};
}

int64_t Decoder::immediate() {
  if (peek().kind != Operand::Integer)
    reject("expected an integer constant");
  return static_cast<int64_t>(next().bits);
}

Address Decoder::address(Space space, std::vector<Slot> *coordinates) {
  const Operand &operand = next();
  bool isBracketed = operand.kind == Operand::Address;
  if (operand.parts.size() != size_t{isBracketed} + (coordinates != nullptr))
    reject("expected an address");
  if (coordinates)
    for (const Operand &element : elementsOf(operand.parts[1]))
      coordinates->push_back(read(element, s32Type));
  const Operand &base = isBracketed ? operand.parts[0] : operand;
  if (base.kind != Operand::Name)
    return {constant(0), base.bits, lowBits(64), space};
  const Symbol &symbol = symbols.find(base.name);
  if (symbol.kind == Symbol::Labels)
    reject("expected an address");
  // A variable knows its space, which for the parameter of a call is local memory.
  if (symbol.space != Space::Register && (space == Space::Generic || space == Space::Param))
    space = symbol.space;
  instruction.reads.push_back(symbol.slot);
  return {symbol.slot, base.bits, lowBits(symbol.bits), space};
}

std::vector<uint32_t> Decoder::labels() {
  const Operand &operand = next();
  if (operand.kind != Operand::Name || symbols.find(operand.name).labels.empty())
    reject("expected a label");
  return symbols.find(operand.name).labels;
}

uint32_t Decoder::returnLabel() const { return symbols.returnLabel; }

void Decoder::roundWith(Rounding rounding) {
  if (rounding == Rounding::NearestEven)
    return;
  int mode = rounding == Rounding::Zero   ? FE_TOWARDZERO
             : rounding == Rounding::Down ? FE_DOWNWARD
                                          : FE_UPWARD;
  emit([mode, action = std::move(instruction.action)](Warp &warp, Mask lanes) {
    std::fesetround(mode);
    action->run(warp, lanes);
    std::fesetround(FE_TONEAREST);
  });
}

} // namespace heddle::emulator
