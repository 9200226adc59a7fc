/// Gives each term and each temporary its type. A cycle starts from `bool`, which every type can
/// hold, and widens until nothing changes; only then are its faults reported.

#include "compiler/frontend/Arithmetic.h"
#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Draft.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::frontend::draft {
namespace {

bool isTruth(DType type) { return unpacked(type) == DType::boolean; }

/// A type for the values of both, which stays narrow if they agree.
DType commonType(DType a, DType b) {
  if (unpacked(a) == unpacked(b) || isTruth(b))
    return unpacked(a);
  return isTruth(a) ? unpacked(b) : arithmeticType(a, b);
}

class TypeInference {
public:
  explicit TypeInference(Kernel &kernel) : kernel(kernel) {}

  void run() {
    for (const Stage &stage : kernel.stages) {
      if (!stage.sweeps.empty())
        widenCycle(stage);
      for (std::int32_t id : stage.equations) {
        const Equation &equation = kernel.equations[id];
        if (equation.call)
          continue;
        Tensor &tensor = kernel.tensors[equation.tensor];
        DType type = inferEquation(equation);
        if (tensor.takesTypeOfValue() && stage.sweeps.empty())
          tensor.type = type;
        if (isFloat(type) && !isFloat(tensor.type))
          refuse(equation.span,
                 concat(quote(tensor.name.text), " is ", nameOf(tensor.type), ", but its ",
                        tensor.isOfCall ? "argument" : "right side", " is floating point"),
                 concat("cast it with '", nameOf(tensor.type), "(...)'"));
      }
    }
  }

private:
  void widenCycle(const Stage &stage) {
    std::map<TensorId, std::set<std::int32_t>> readers;
    std::set<std::int32_t> stale;
    for (std::int32_t id : stage.equations) {
      if (kernel.tensors[kernel.equations[id].tensor].parameter)
        continue;
      stale.insert(id);
      for (TermId read : kernel.equations[id].reads)
        readers[kernel.terms[read].subject].insert(id);
    }
    isTentative = true;
    while (!stale.empty()) {
      const Equation &equation = kernel.equations[stale.extract(stale.begin()).value()];
      DType &type = kernel.tensors[equation.tensor].type;
      if (DType wider = commonType(type, inferEquation(equation)); wider != type) {
        type = wider;
        stale.insert(readers[equation.tensor].begin(), readers[equation.tensor].end());
      }
    }
    isTentative = false;
  }

  void refuse(Span at, std::string_view message, std::string_view hint = {}) const {
    if (!isTentative)
      kernel.source.refuse(at, message, hint);
  }

  DType inferEquation(const Equation &equation) {
    for (TermId id : equation.terms()) {
      infer(kernel.terms[id], id);
      kernel.terms[id].mayExceedI32 = mayExceedI32(kernel.terms[id]);
    }
    const Term &value = kernel.terms[equation.value];
    if (kernel.tensors[equation.tensor].takesTypeOfValue())
      fitLiteral(value, value.type.element);
    return value.type.element;
  }

  bool mayExceedI32(const Term &term) const {
    auto exceeds = [&](TermId id) { return kernel.terms[id].mayExceedI32; };
    bool isExtreme = term.picksExtreme();
    if (term.type.element != (term.type.isLoose ? DType::i64 : DType::i32))
      return false;
    if (!term.type.isLoose)
      return isExtreme && std::ranges::any_of(term.operands, exceeds);
    if (term.form == Form::Literal)
      return !holdsExactly(DType::i32, term.literal);
    if (isExtreme || (term.form == Form::Apply && term.function == Function::Select))
      return std::ranges::any_of(term.operands, exceeds);
    return term.form != Form::Size && term.form != Form::Index;
  }

  bool fits(const Term &value, DType type) const {
    return value.widestLiteral == none || isFloat(type) ||
           holdsExactly(type, kernel.terms[value.widestLiteral].literal);
  }

  /// Refuses a literal that is too big, but while a cycle widens gives the type that it needs.
  DType fitLiteral(const Term &value, DType type) const {
    if (fits(value, type))
      return type;
    const Term &literal = kernel.terms[value.widestLiteral];
    refuse(
        literal.token.span,
        concat(plan::toString(std::get<Wide>(literal.literal)), " is too big for ", nameOf(type)),
        fits(value, DType::i64) ? "cast an operand with 'i64(...)'" : "write a real number");
    return DType::i64;
  }

  /// The arithmetic type of an operation of `term` on these operands.
  Type widen(const Term &term, std::span<const TermId> operands, bool isReal = false) const {
    DType element = isReal ? DType::f32 : term.isInSubscript ? DType::i64 : DType::i32;
    bool isLoose = true;
    for (TermId id : operands) {
      Type type = kernel.terms[id].type;
      isLoose &= type.isLoose;
      if (!type.isLoose || isFloat(type.element))
        element = arithmeticType(element, type.element);
    }
    auto fitsI32 = [&](TermId id) { return fits(kernel.terms[id], DType::i32); };
    if (!isFloat(element) &&
        (isLoose || (term.compares() && !std::ranges::all_of(operands, fitsI32))))
      element = DType::i64;
    for (TermId id : operands)
      element = fitLiteral(kernel.terms[id], element);
    return {element, isLoose};
  }

  /// The type of what is either a typed value or `other`, as in `if` and `??`. A literal that the
  /// type holds exactly leaves it narrow: that changes no value, and keeps temporaries small.
  DType choose(const Term &term, DType typed, const Term &other) const {
    if (!other.type.isLoose)
      return commonType(typed, other.type.element);
    if (other.form == Form::Literal && holdsExactly(typed, other.literal))
      return unpacked(typed);
    DType least = isFloat(other.type.element) ? DType::f32
                  : term.isInSubscript        ? DType::i64
                                              : DType::i32;
    return fitLiteral(other, arithmeticType(typed, least));
  }

  void infer(Term &term, TermId id) {
    switch (term.form) {
    case Form::Literal:
      term.widestLiteral = isFloat(term.type.element) ? none : id;
      term.startsWithMinus = realOf(term.literal) < 0;
      return;
    case Form::Size:
    case Form::Index:
      term.type = {DType::i64, true};
      return;
    case Form::Scalar:
      term.type = {kernel.signature.parameters[term.subject].type};
      return;
    case Form::Read:
      return inferRead(term);
    case Form::Cast:
      term.type.isLoose = term.isLogical && kernel.terms[term.operands[0]].type.isLoose;
      return;
    case Form::Clamp:
      term.type = widen(term, term.operands);
      term.operandType = term.type.element;
      return;
    case Form::Apply:
      return term.function == Function::Select ? inferSelect(term)
             : hasFixedTypes(term.function)    ? inferFixed(term)
                                               : inferApply(term);
    case Form::Reduce:
    case Form::Rank:
    case Form::Softmax:
      return inferReduction(term);
    }
  }

  void inferRead(Term &read) {
    const Tensor &tensor = kernel.tensors[read.subject];
    for (std::size_t d = 0; d < tensor.shape.size(); ++d) {
      const Term &subscript = kernel.terms[read.operands[d]];
      if (isFloat(subscript.type.element))
        refuse(subscript.token.span,
               concat("a subscript of ", quote(tensor.name.text), " is floating point"),
               "divide integers with '//', or cast with 'i32(...)'");
      fitLiteral(subscript, DType::i64);
    }
    read.type = {read.hasOption ? choose(read, tensor.type, kernel.terms[read.operands.back()])
                                : tensor.type};
  }

  void inferSelect(Term &term) {
    const Term &a = kernel.terms[term.operands[1]], &b = kernel.terms[term.operands[2]];
    if (!a.type.isLoose || !b.type.isLoose) {
      term.type = {a.type.isLoose ? choose(term, b.type.element, a)
                                  : choose(term, a.type.element, b)};
      return;
    }
    term.type = {commonType(a.type.element, b.type.element), true};
    term.hasPower = a.hasPower || b.hasPower;
    bool takesSecond = !fits(b, DType::i64) || fits(a, DType::i32);
    term.widestLiteral = isFloat(term.type.element) ? none : (takesSecond ? b : a).widestLiteral;
  }

  void inferFixed(Term &term) {
    using enum Function;
    DType wanted = term.function == Bits       ? DType::f32
                   : term.function == FromBits ? DType::i32
                                               : DType::i64;
    for (TermId id : term.operands) {
      const Term &operand = kernel.terms[id];
      auto [given, isLoose] = operand.type;
      if (isLoose ? isFloat(given) && !isFloat(wanted)
                  : isFloat(given) != isFloat(wanted) || storageBits(given) > storageBits(wanted))
        refuse(term.token.span,
               concat(quote(term.token.text), " takes ", nameOf(wanted), ", not ", nameOf(given)),
               concat("cast with '", nameOf(wanted), "(...)'"));
      fitLiteral(operand, wanted);
    }
    term.operandType = wanted;
    term.type = {term.function == Bits ? DType::i32 : DType::f32};
  }

  void inferApply(Term &term) {
    using enum Function;
    const Term &a = kernel.terms[term.operands.front()], &b = kernel.terms[term.operands.back()];
    Function function = term.function;
    bool areTruths = isTruth(a.type.element) && isTruth(b.type.element);
    if (term.isLogical || (areTruths && (function == And || function == Or || function == Xor))) {
      term.type = {DType::boolean, a.type.isLoose && b.type.isLoose};
      term.operandType = DType::boolean;
      return;
    }
    if (function == Not && areTruths)
      refuse(term.token.span, concat("'~' does not apply to ", nameOf(a.type.element)),
             "write 'not'");

    bool isArithmetic = function == Add || function == Sub || function == Mul || function == Neg;
    term.startsWithMinus =
        function == Neg || ((isArithmetic || function == FloorDiv) && a.startsWithMinus);
    bool isReciprocal = function == Pow && b.startsWithMinus;
    term.type = widen(term, term.operands, isRealValued(function) || isReciprocal);
    term.operandType = term.type.element;
    if (isBitwise(function) && isFloat(term.operandType))
      refuse(term.token.span, quote(term.token.text) + " needs integers, not floating point",
             function == Xor                     ? "a power is written '**'"
             : function == And || function == Or ? "join comparisons with 'and' and 'or'"
                                                 : "cast with 'i32(...)'");
    if (isComparison(function) || function == IsNan)
      term.type.element = DType::boolean;
    term.hasPower = term.type.isLoose && !term.size &&
                    (function == Pow ? b.form != Form::Literal || a.hasPower
                                     : isArithmetic && (a.hasPower || b.hasPower));
  }

  void inferReduction(Term &term) {
    bool isReal = term.form == Form::Softmax || term.reducer == Reducer::Mean ||
                  term.reducer == Reducer::LogSumExp;
    term.type = widen(term, std::span(term.operands).last(1), isReal);
    term.type.isLoose &= kernel.terms[term.operands.front()].type.isLoose;
    term.operandType = term.type.element;
    if (term.form == Form::Rank || term.reducer == Reducer::ArgMax ||
        term.reducer == Reducer::ArgMin)
      term.type = {DType::i32};
    term.hasPower = term.type.isLoose && term.reducer == Reducer::Sum &&
                    kernel.terms[term.operands.back()].hasPower;
  }

  Kernel &kernel;
  bool isTentative = false;
};

} // namespace

void inferTypes(Kernel &kernel) { TypeInference(kernel).run(); }

} // namespace heddle::frontend::draft
