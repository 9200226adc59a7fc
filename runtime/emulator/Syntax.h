#pragma once

#include "runtime/emulator/Numbers.h"

#include <map>
#include <string>
#include <vector>

namespace heddle::emulator {

enum class Space : uint8_t { Generic, Global, Shared, ClusterShared, Local, Param, Register };

/// PTX as it is written. Nothing here knows what an instruction means.
namespace syntax {

struct Operand {
  enum Kind : uint8_t {
    Name,    ///< `name`, `!name` or `name+bits`
    Integer, ///< `bits`
    Single,  ///< `bits` of a float
    Double,  ///< `bits` of a double
    List,    ///< `{parts}` or `(parts)`
    Pair,    ///< `part|part`
    Address, ///< `[parts]`
  };
  Kind kind = Name;
  bool isNegated = false;
  std::string name;
  uint64_t bits = 0;
  std::vector<Operand> parts;

  /// The bits of a constant that is used as a `type`.
  uint64_t constant(Type type) const;
};

struct Variable {
  Space space = Space::Register;
  std::string name;
  Type type;
  uint64_t alignment = 1;
  uint64_t bytes = 0;         ///< 0 for an array of open length.
  uint64_t registerCount = 0; ///< The 8 of `%r<8>`.
  std::vector<Operand> initializer;
};

struct Statement {
  enum Kind : uint8_t { Instruction, Label, BranchTargets, Declaration, OpenScope, CloseScope };
  Kind kind = Instruction;
  int line = 0;
  std::string name; ///< The opcode with its modifiers, or the label.
  Operand guard;    ///< Has no name if there is none.
  std::vector<Operand> operands;
  std::vector<Variable> variables;
};

struct Function {
  std::string name;
  bool isEntry = false;
  std::vector<Variable> results, parameters;
  std::map<std::string, std::vector<uint32_t>> directives; ///< Such as `.reqntid 128, 1, 1`.
  std::vector<Statement> body;                             ///< With its outer braces.
};

struct Module {
  int target = 0;                ///< The 90 of `sm_90a`.
  bool isTargetSpecific = false; ///< Its `a`.
  std::vector<Variable> variables;
  std::vector<Function> functions;
};

/// Throws a `Fault` that names the line.
Module parse(std::string_view text);

} // namespace syntax
} // namespace heddle::emulator
