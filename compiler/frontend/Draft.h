#pragma once

#include "compiler/frontend/Module.h"

#include <ranges>

/// A kernel on its way from syntax to `Program`: names are resolved, `def`s expanded and literals
/// folded, and the passes below fill in the rest, in the order in which they are declared.
///
/// Operands come before their users, so a pass is a loop and never recurses on a user's input.
namespace heddle::frontend::draft {

using TermId = std::int32_t;
constexpr std::int32_t none = -1;

enum class Form : std::uint8_t {
  // clang-format off
  Literal, Size, Scalar, Index, Read, Cast, Apply, Clamp, Reduce, Softmax, Rank,
  // clang-format on
};

/// An expression of literals, sizes and indices alone is *loose*: it takes the type of what it
/// meets, and `element` (`bool`, `i64` or `f32`) is only what it becomes when left alone.
struct Type {
  DType element = DType::boolean;
  bool isLoose = false;
};

struct Term {
  Form form;
  /// What stands for it in the source.
  syntax::Name token;
  /// Subscripts and then any fallback; any `where` and then the term; or arguments, of which `min`
  /// and `max` take any number.
  std::vector<TermId> operands;
  /// The parameter of a scalar, the tensor of a read, or the (first) index.
  std::int32_t subject = none;
  /// The innermost index in scope; for a reduction, its own last one.
  IndexId scope = none;
  Function function{};
  Reducer reducer{};
  Literal literal;
  /// Its value, if it is an integer that sizes alone decide.
  std::optional<plan::Expr> size;
  /// It has a fallback or a `where`.
  bool hasOption = false;
  /// It is `and`, `or`, `not`, or the cast that makes a condition of a value.
  bool isLogical = false;
  bool isInSubscript = false;
  /// A bit for each index of the left side that an enclosing `softmax` or `rank` runs over.
  std::uint8_t softmaxDimensions = 0;

  Type type;
  /// What its operands widen to.
  DType operandType{};
  /// As an exponent it then makes the power real, since `2 ** -i` cannot be meant as 0.
  bool startsWithMinus = false;
  /// A loose integer such as `2 ** (i - 3)`, which is worked out in floating point if it meets
  /// that.
  bool hasPower = false;
  /// An integer that may not fit the `i32` that it meets: a loose one, or a `min` or `max` of one.
  bool mayExceedI32 = false;
  /// The literal that needs the most bits, of those that a loose integer may itself be.
  TermId widestLiteral = none;

  /// Its operands are any `where`, and then a term.
  bool isReduction() const { return form >= Form::Reduce; }
  /// It is `min`, `max` or `clamp`.
  bool picksExtreme() const;
  /// It is one of those, or a comparison.
  bool compares() const;
};

struct Index {
  syntax::Name name;
  IndexId outer;
  std::optional<plan::Expr> extent;
  /// Written `i < size`.
  bool isBounded;
};

struct Tensor {
  syntax::Name name;
  /// A temporary starts with the least type, and with a shape of zeros.
  DType type;
  std::vector<plan::Expr> shape;
  std::optional<std::int32_t> parameter;
  std::int32_t equation = none;
  /// A temporary whose type a callee declares: a result, or the argument for a scalar.
  bool isOfCall = false;

  bool takesTypeOfValue() const { return !parameter && !isOfCall; }
};

struct Call {
  const Program *callee;
  syntax::Name name;
  /// For each of the callee's parameters, the tensor that stands for it, and where. The argument
  /// for a scalar has an equation of its own, and one that is left out is `none`.
  std::vector<TensorId> tensors;
  std::vector<Span> spans;
  /// The callee's, in terms of the caller's.
  std::map<std::string, plan::Expr> sizes;

  const std::vector<plan::Parameter> &parameters() const { return callee->signature.parameters; }
};

/// A call has no terms or indices, and its `tensor` is its first result.
struct Equation {
  TensorId tensor;
  Span span;
  /// The indices of its left side are consecutive, and so are its terms.
  IndexId firstIndex = none;
  TermId firstTerm = none, endTerm = none;
  TermId value = none;
  std::vector<TermId> reads;
  std::optional<Call> call;

  auto terms() const { return std::views::iota(firstTerm, endTerm); }
};

struct Stage {
  std::vector<std::int32_t> equations;
  std::vector<Sweep> sweeps;
};

struct Kernel {
  const Source &source;
  plan::Signature signature;
  std::vector<Tensor> tensors;
  std::vector<Index> indices;
  std::vector<Term> terms;
  std::vector<Equation> equations;
  std::vector<Stage> stages;
  /// The conditions of the signature's requirements.
  std::set<plan::Expr> required;

  /// Refuses now what can never hold, and leaves to each call what only its sizes can decide.
  void require(const plan::Expr &holds, Span at, std::string_view message,
               std::string_view hint = {});
  void requireValidSize(const plan::Expr &size, Span at);

  /// The tensors that an equation reads, or passes to its callee.
  std::vector<TensorId> inputsOf(const Equation &equation) const;

  /// Appends a term, or the literal that it folds to.
  TermId add(Term term);
};

/// Whether an expression is small enough to build on, which keeps checking linear in the program.
bool isManageable(const plan::Expr &expr);

/// `expansionLeft` counts down what the files may still expand to.
Kernel resolveNames(Module &module, const syntax::Kernel &written, std::size_t &expansionLeft);
void inferExtents(Kernel &kernel);
void orderStages(Kernel &kernel);
void inferTypes(Kernel &kernel);
/// Checks arguments against parameters, and takes on what each callee requires.
void checkCalls(Kernel &kernel, std::size_t &expansionLeft);
void requireReadsInRange(Kernel &kernel);
Program lower(const Kernel &kernel);
/// Repeats the `where` of each softmax on the sums that its weights scale.
Program excludeMaskedWeights(Program written);

} // namespace heddle::frontend::draft
