#pragma once

#include "runtime/emulator/Kernel.h"

#include <unordered_map>

namespace heddle::emulator {

/// What the names in a kernel mean. It gives out the kernel's slots, labels and memory as they are
/// first used.
class Symbols {
public:
  struct Symbol {
    enum Kind : uint8_t { Register, Variable, Labels };
    Kind kind = Register;
    Space space = Space::Register;
    Slot slot = sinkSlot; ///< Holds the register, or the address of the variable.
    int bits = 64;
    std::vector<uint32_t> labels;
  };

  Symbols(Kernel &kernel, const syntax::Module &module,
          const std::map<std::string, uint64_t> &globals);

  void openScope() { scopes.emplace_back(); }
  void closeScope() { scopes.pop_back(); }
  void bind(const std::string &name, Symbol symbol);
  /// Declares a variable in a function's body. A `.param` there lives in local memory.
  void declare(const syntax::Variable &variable);
  void declareKernelParameter(const syntax::Variable &parameter);
  uint32_t addLabel();

  /// Throws if the name means nothing.
  const Symbol &find(const std::string &name);
  Slot constant(uint64_t value);

  /// Where `ret` goes in the function being decoded.
  uint32_t returnLabel = 0;

private:
  struct Scope {
    std::unordered_map<std::string, Symbol> symbols;
    std::unordered_map<std::string, const syntax::Variable *> registerRanges;
  };

  Slot addSlot(const std::string &name);
  Slot addPreset(const std::string &name, uint64_t argument, Preset::Compute compute);
  Symbol place(const syntax::Variable &variable);
  std::optional<Symbol> findInModule(const std::string &name);

  Kernel &kernel;
  const syntax::Module &module;
  const std::map<std::string, uint64_t> &globals;
  std::vector<Scope> scopes;
  std::unordered_map<uint64_t, Slot> constants;
};

} // namespace heddle::emulator
