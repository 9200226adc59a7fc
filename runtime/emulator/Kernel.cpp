#include "runtime/emulator/Kernel.h"

#include "runtime/emulator/Symbols.h"
#include "runtime/emulator/instructions/Instructions.h"

namespace heddle::emulator {
namespace {

using syntax::Operand;
using syntax::Statement;

std::string quoteLine(std::string_view text, int line) {
  for (int i = 1; i < line; ++i)
    text.remove_prefix(text.find('\n') + 1);
  std::string words;
  for (char c : text.substr(0, text.find('\n'))) {
    bool isBlank = c == ' ' || c == '\t';
    if (!isBlank || (!words.empty() && words.back() != ' '))
      words += isBlank ? ' ' : c;
  }
  constexpr size_t kept = 90;
  if (words.size() > 2 * kept)
    words.replace(kept, words.size() - 2 * kept, " ... ");
  return concat("PTX line ", line, ": ", words);
}

/// Lays out the code of an entry function, with each call replaced by the body of its callee.
class Assembler {
public:
  Assembler(Kernel &kernel, const syntax::Module &module,
            const std::map<std::string, uint64_t> &globals)
      : kernel(kernel), module(module), symbols(kernel, module, globals) {}

  void addEntry(const syntax::Function &entry) {
    line = entry.body.front().line;
    try {
      symbols.openScope();
      for (const syntax::Variable &parameter : entry.parameters)
        symbols.declareKernelParameter(parameter);
      addBody(entry);
      addInstruction({.line = line, .name = "exit"});
    } catch (const Fault &cause) {
      refuse(cause.result, cause.what(), "\n  at ", quoteLine(*kernel.text, line));
    }
  }

private:
  /// A branch may name a label that comes later in its scope.
  void declareLabels(const Statement *open) {
    for (int depth = 1; depth > 0;) {
      ++open;
      depth += (open->kind == Statement::OpenScope) - (open->kind == Statement::CloseScope);
      if (open->kind == Statement::Label && depth == 1)
        symbols.bind(open->name, {.kind = Symbols::Symbol::Labels, .labels = {symbols.addLabel()}});
    }
  }

  void declareBranchTargets(const Statement &table) {
    Symbols::Symbol symbol{Symbols::Symbol::Labels};
    for (Decoder decoder(table, symbols, module); decoder.operandsLeft();)
      symbol.labels.push_back(decoder.labels().front());
    symbols.bind(table.name, symbol);
  }

  void addBody(const syntax::Function &function) {
    if (std::ranges::count(callers, &function))
      refuse(CUDA_ERROR_INVALID_PTX, "the emulator does not run recursive functions");
    callers.push_back(&function);
    uint32_t end = symbols.addLabel();
    for (const Statement &statement : function.body) {
      line = statement.line;
      symbols.returnLabel = end;
      switch (statement.kind) {
      case Statement::OpenScope:
        symbols.openScope();
        declareLabels(&statement);
        break;
      case Statement::CloseScope:
        symbols.closeScope();
        break;
      case Statement::Declaration:
        for (const syntax::Variable &variable : statement.variables)
          symbols.declare(variable);
        break;
      case Statement::Label:
        kernel.labels[symbols.find(statement.name).labels.front()] = kernel.code.size();
        break;
      case Statement::BranchTargets:
        declareBranchTargets(statement);
        break;
      case Statement::Instruction:
        if (statement.name == "call" || statement.name == "call.uni")
          addCall(statement);
        else
          addInstruction(statement);
      }
    }
    kernel.labels[end] = kernel.code.size();
    callers.pop_back();
  }

  /// `call (results), name, (arguments)`: the callee's parameters name the caller's variables.
  void addCall(const Statement &call) {
    std::vector<Operand> actuals;
    std::string name;
    for (const Operand &operand : call.operands) {
      name += operand.name;
      actuals.insert(actuals.end(), operand.parts.begin(), operand.parts.end());
    }
    auto callee = std::ranges::find(module.functions, name, &syntax::Function::name);
    if (callee == module.functions.end() || callee->isEntry)
      refuse(CUDA_ERROR_INVALID_PTX, "the module does not define the function ", name);
    std::vector<syntax::Variable> formals = callee->results;
    formals.insert(formals.end(), callee->parameters.begin(), callee->parameters.end());
    if (formals.size() != actuals.size() || !call.guard.name.empty() ||
        std::ranges::any_of(actuals, [](const Operand &actual) { return actual.name.empty(); }))
      refuse(CUDA_ERROR_INVALID_PTX, "a call needs a variable for each parameter, and no guard");
    std::vector<Symbols::Symbol> bound;
    bound.reserve(actuals.size());
    for (const Operand &actual : actuals)
      bound.push_back(symbols.find(actual.name));
    symbols.openScope();
    for (size_t i = 0; i < formals.size(); ++i)
      symbols.bind(formals[i].name, bound[i]);
    addBody(*callee);
    symbols.closeScope();
  }

  void addInstruction(const Statement &statement) {
    Decoder d(statement, symbols, module);
    if (!decodeControl(d) && !decodeArithmetic(d) && !decodeBits(d) && !decodeComparison(d) &&
        !decodeConversion(d) && !decodeCopy(d) && !decodeMemory(d) && !decodeCollective(d) &&
        !decodeBarrier(d) && !decodeMma(d) && !decodeWgmma(d))
      d.reject(concat("unknown instruction ", d.opcode));
    d.finish();
    kernel.usesWgmma |= d.instruction.role == Instruction::Accumulates;
    kernel.code.push_back(std::move(d.instruction));
  }

  Kernel &kernel;
  const syntax::Module &module;
  Symbols symbols;
  std::vector<const syntax::Function *> callers;
  int line = 0;
};

void applyDirective(Kernel &kernel, const std::string &name, const std::vector<uint32_t> &values) {
  Dim3 size{1, 1, 1};
  if (values.size() > size.size() || std::ranges::count(values, 0U))
    refuse(CUDA_ERROR_INVALID_PTX, "kernel ", kernel.name, " has a bad ", name);
  std::ranges::copy(values, size.begin());
  if (name == ".reqntid")
    kernel.requiredBlock = size;
  else if (name == ".maxntid")
    kernel.largestBlock = size;
  else if (name == ".reqnctapercluster")
    kernel.requiredCluster = size;
  else if (name == ".explicitcluster")
    kernel.needsCluster = true;
  else if (name == ".minnctapersm")
    kernel.leastBlocksPerSm = size[0];
  else if (name == ".maxnreg")
    kernel.registerLimit = size[0];
  else if (name != ".maxclusterrank")
    refuse(CUDA_ERROR_INVALID_PTX, "kernel ", kernel.name, " has the unknown directive ", name);
}

} // namespace

std::string Kernel::quote(uint32_t pc) const { return quoteLine(*text, code[pc].line); }

Kernel decodeKernel(const syntax::Module &module, const syntax::Function &entry,
                    const std::map<std::string, uint64_t> &globals,
                    std::shared_ptr<const std::string> text) {
  Kernel kernel{entry.name, std::move(text)};
  for (const auto &[name, values] : entry.directives)
    applyDirective(kernel, name, values);
  Assembler(kernel, module, globals).addEntry(entry);
  return kernel;
}

} // namespace heddle::emulator
