// Stored tuning results are found by this text, so a program's must be the same in every release.
// It leaves out the requirements of a call, which change whenever the proof of ranges improves.

#include "compiler/frontend/Frontend.h"

#include <array>
#include <sstream>

namespace heddle::frontend {
namespace {

// Names, since a new function would change the numbers of those after it.
constexpr std::array functionNames{
    // clang-format off
    "add", "sub", "mul", "div", "floordiv", "mod", "pow", "neg", "abs", "min", "max",
    "and", "or", "xor", "not", "shl", "shr", "popcount",
    "eq", "ne", "lt", "le", "isnan", "select",
    "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf",
    "floor", "ceil", "round", "bits", "frombits", "random",
    // clang-format on
};
constexpr std::array reducerNames{"sum", "prod", "mean",   "logsumexp",
                                  "max", "min",  "argmax", "argmin"};
static_assert(functionNames.size() == std::size_t(Function::Random) + 1);
static_assert(reducerNames.size() == std::size_t(Reducer::ArgMin) + 1);

class Printer {
public:
  explicit Printer(const Program &program) : program(program) {}

  std::string run(const plan::Signature &signature) {
    text << std::hexfloat;
    line("kernel", signature.name, signature.sizes);
    for (const plan::Parameter &p : signature.parameters)
      line(p.isOutput ? "output" : "input", p.name, p.type, p.shape, p.isSparse, p.defaultValue);
    for (const Tensor &tensor : program.tensors)
      line("tensor", tensor.name, tensor.type, tensor.shape);
    for (const Index &index : program.indices)
      line("index", index.name, index.extent);
    for (const Node &node : program.nodes) {
      print(node.type);
      std::visit([&](const auto &what) { describe(what); }, node.what);
    }
    for (const Stage &stage : program.stages) {
      line("stage");
      for (const Sweep &sweep : stage.sweeps)
        line("sweep", sweep.dimension, sweep.isDescending);
      for (const Equation &equation : stage.equations)
        line("equation", equation.tensor, equation.indices, equation.value);
    }
    return text.str();
  }

private:
  void describe(const Constant &constant) { line("constant", constant.value); }
  void describe(const Size &size) { line("size", size.value); }
  void describe(const Scalar &scalar) { line("scalar", scalar.parameter); }
  void describe(const IndexValue &value) { line("index", value.index); }
  void describe(const Read &read) { line("read", read.tensor, read.subscripts, read.fallback); }
  void describe(const Cast &cast) { line("cast", cast.operand); }
  void describe(const Apply &apply) { line("apply", apply.function, apply.operands); }
  void describe(const Reduce &reduce) {
    line("reduce", reduce.reducer, reduce.indices, reduce.where, reduce.term);
  }
  void describe(const Softmax &softmax) {
    line("softmax", softmax.index, softmax.where, softmax.term);
  }
  void describe(const Rank &rank) { line("rank", rank.index, rank.where, rank.term); }

  void line(const auto &...fields) {
    (print(fields), ...);
    text << '\n';
  }

  void print(const auto &value) { text << value << ';'; }
  void print(DType type) { print(nameOf(type)); }
  void print(Function function) { print(functionNames.at(std::size_t(function))); }
  void print(Reducer reducer) { print(reducerNames.at(std::size_t(reducer))); }
  void print(const Number &number) {
    std::visit([&](auto value) { print(value); }, number);
  }
  template <typename Value>
  void print(const std::optional<Value> &value) {
    value ? print(*value) : print("none");
  }
  template <typename Value>
  void print(const std::vector<Value> &values) {
    text << '[';
    for (const Value &value : values)
      print(value);
    text << ']';
  }

  const Program &program;
  std::ostringstream text;
};

} // namespace

std::string exactForm(const Program &program) { return Printer(program).run(program.signature); }

std::string normalForm(const Program &program) {
  return Printer(program.simplified ? *program.simplified : program).run(program.signature);
}

} // namespace heddle::frontend
