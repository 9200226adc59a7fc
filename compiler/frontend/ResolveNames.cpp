/// Runs the postfix code of each equation on a stack of terms. A call of a `def` pushes a frame, so
/// that an argument is one shared term however often the body names it.

#include "compiler/frontend/Builtins.h"
#include "compiler/frontend/Declarations.h"
#include "compiler/frontend/Limits.h"
#include "runtime/plan/Message.h"

#include <algorithm>

namespace heddle::frontend::draft {
namespace {

using syntax::Opcode;
using syntax::Step;

class EquationResolver {
public:
  EquationResolver(Kernel &kernel, const Declarations &declared, const Module &module,
                   Equation &equation, std::size_t &expansionLeft)
      : kernel(kernel), source(kernel.source), declared(declared), module(module),
        defs(module.defs()), equation(equation), expansionLeft(expansionLeft) {}

  void run(const Declarations::RightSide &written) {
    frames.push_back({written.value});
    equation.firstIndex = IndexId(kernel.indices.size());
    equation.firstTerm = TermId(kernel.terms.size());
    bind(written.indices);
    while (!frames.empty()) {
      Frame &frame = frames.back();
      if (frame.next == frame.code->steps.size())
        frames.pop_back();
      else
        execute(frame.code->steps[frame.next++]);
    }
    equation.value = stack.back();
    equation.endTerm = TermId(kernel.terms.size());
  }

private:
  struct Frame {
    const syntax::Expression *code;
    const Defs::Entry *def = nullptr;
    std::vector<TermId> arguments;
    /// Of the call.
    Span span;
    bool isInSubscript = false;
    /// How many indices of the scope belong to its callers.
    std::size_t hiddenIndices = 0;
    std::size_t next = 0;
  };

  /// What to restore when a reduction closes, and its first index.
  struct OpenReduction {
    std::size_t scopeSize;
    std::uint8_t softmaxDimensions;
    IndexId index;
  };

  void execute(const Step &step) {
    if (expansionLeft-- == 0)
      source.refuse(equation.span, concat("the file is too large once its defs are expanded; the "
                                          "limit is ",
                                          limits::expandedFile, " names, numbers and operations"));
    switch (step.opcode) {
    case Opcode::Number:
    case Opcode::Truth: {
      Term literal = start(Form::Literal, step);
      literal.literal = step.value;
      literal.type.element = step.opcode == Opcode::Truth ? DType::boolean : DType::i64;
      return push(std::move(literal));
    }
    case Opcode::Name:
      return name(step);
    case Opcode::Read:
      return read(step);
    case Opcode::Call:
      return call(step);
    case Opcode::Operator:
    case Opcode::Logic:
      return operate(step);
    case Opcode::Open:
      return open(step);
    case Opcode::Close:
      return close(step);
    }
  }

  std::vector<TermId> pop(std::size_t count) {
    std::vector<TermId> values(stack.end() - std::ptrdiff_t(count), stack.end());
    stack.resize(stack.size() - count);
    return values;
  }

  Term start(Form form, const Step &step, std::size_t operands = 0) {
    const Frame &frame = frames.back();
    bool isStandard = frame.def && frame.def->isStandard;
    return {.form = form,
            .token = {step.name.text, isStandard ? frame.span : step.name.span},
            .operands = pop(operands),
            .scope = scope.empty() ? none : scope.back(),
            .function = step.function,
            .hasOption = step.hasOption,
            .isInSubscript = step.isInSubscript || frame.isInSubscript,
            .softmaxDimensions = softmaxDimensions};
  }

  void push(Term term) {
    if (term.form == Form::Read)
      equation.reads.push_back(TermId(kernel.terms.size()));
    stack.push_back(kernel.add(std::move(term)));
  }

  void countOperations(std::size_t count) {
    operations += count;
    if (operations > limits::operationsPerEquation)
      source.refuse(equation.span,
                    concat("this equation has too many operations once its defs are expanded; the "
                           "limit is ",
                           limits::operationsPerEquation));
  }

  IndexId findIndex(std::string_view text) const {
    for (std::size_t i = scope.size(); i > frames.back().hiddenIndices; --i)
      if (kernel.indices[scope[i - 1]].name.text == text)
        return scope[i - 1];
    return none;
  }

  void bind(std::span<const syntax::Binder> binders) {
    const Defs::Entry *def = frames.back().def;
    auto first = IndexId(kernel.indices.size());
    for (const syntax::Binder &binder : binders) {
      auto [text, span] = binder.name;
      auto bare = declared.bareNames.find(text);
      if (def ? def->parameters.contains(text) : bare != declared.bareNames.end())
        source.refuse(span,
                      concat("the index ", quote(text), " hides the ",
                             def ? "parameter" : bare->second.noun(), " of that name"),
                      "give the index another name");
      if (findIndex(text) >= first)
        source.refuse(span, "the index " + quote(text) + " is listed twice",
                      "for a diagonal, use two indices and 'if i == j'");
      if (scope.size() == limits::indicesInScope)
        source.refuse(
            span, concat("too many indices are in scope; the limit is ", limits::indicesInScope));

      Index index{binder.name, scope.empty() ? none : scope.back(), {}, binder.extent.has_value()};
      if (binder.extent) {
        index.extent = declared.evaluateSize(*binder.extent, def != nullptr);
        kernel.requireValidSize(*index.extent, binder.extent->start);
      }
      scope.push_back(IndexId(kernel.indices.size()));
      kernel.indices.push_back(std::move(index));
    }
  }

  void name(const Step &step) {
    const Frame &frame = frames.back();
    Term term = start(Form::Index, step);
    term.subject = findIndex(step.name.text);
    if (term.subject != none)
      return push(std::move(term));
    if (frame.def)
      return stack.push_back(frame.arguments[frame.def->parameters.at(step.name.text)]);

    auto bare = declared.bareNames.find(step.name.text);
    if (bare == declared.bareNames.end())
      refuseName(step);
    term.form = bare->second.form;
    term.subject = bare->second.subject;
    if (term.form == Form::Size)
      term.size = plan::Expr::variable(std::string(step.name.text));
    push(std::move(term));
  }

  [[noreturn]] void refuseName(const Step &step) const {
    auto [text, span] = step.name;
    for (const Step &later : std::span(frames.back().code->steps).subspan(frames.back().next))
      if (later.opcode == Opcode::Call && later.name.span.offset < span.offset)
        refuseKernel(later.name);
    if (auto tensor = declared.tensors.find(text);
        tensor != declared.tensors.end() && !step.isInSubscript)
      source.refuse(span,
                    concat("the tensor ", quote(text), " needs ",
                           countOf(kernel.tensors[tensor->second].shape.size(), "subscript")));
    if (isCallable(text) || defs.contains(text))
      source.refuse(span, quote(text) + " is a function", concat("write '", text, "(...)'"));

    std::vector<std::string_view> names = {"inf", "true", "false"};
    for (IndexId index : scope)
      names.push_back(kernel.indices[index].name.text);
    for (const auto &named : declared.bareNames)
      names.push_back(named.first);
    std::string hint = suggest(text, names);
    if (hint.empty() && text.front() >= 'A' && text.front() <= 'Z')
      hint = "a size must stand in a parameter's shape or in an 'i < size'; or make it a scalar";
    else if (hint.empty() && span.offset >= 3 && source.text.substr(span.offset - 3, 3) == "// ")
      hint = "a comment starts with '#'";
    else if (step.isInSubscript && (hint.empty() || text.size() == 1))
      hint =
          concat("put the index on the left side, or reduce over it with 'sum[", text, "](...)'");
    source.refuse(span, "unknown name " + quote(text), hint);
  }

  void read(const Step &step) {
    auto [text, span] = step.name;
    auto found = declared.tensors.find(text);
    if (found == declared.tensors.end())
      refuseTensor(step.name);
    if (std::size_t rank = kernel.tensors[found->second].shape.size(); rank != step.count)
      source.refuse(span, concat(quote(text), " has ", countOf(rank, "dimension"),
                                 ", but is read with ", countOf(step.count, "subscript")));
    Term term = start(Form::Read, step, step.count + step.hasOption);
    term.subject = found->second;
    push(std::move(term));
  }

  [[noreturn]] void refuseTensor(const syntax::Name &tensor) const {
    auto [text, span] = tensor;
    if (isReducer(text))
      source.refuse(span, quote(text) + " needs its term in parentheses",
                    concat("write '", text, "[k](...)'"));
    if (auto bare = declared.bareNames.find(text); bare != declared.bareNames.end())
      source.refuse(
          span, concat(quote(text), " is a ", bare->second.noun(), ", and takes no subscripts"));
    std::vector<std::string_view> names;
    for (const auto &named : declared.tensors)
      names.push_back(named.first);
    source.refuse(span, "unknown tensor " + quote(text),
                  isCallable(text) || defs.contains(text)
                      ? concat("call the function with '", text, "(...)'")
                      : suggest(text, names));
  }

  /// Nothing happens unless the name is a kernel's.
  void refuseKernel(const syntax::Name &called) const {
    auto [text, span] = called;
    if (module.isKernel(text))
      source.refuse(
          span, quote(text) + " is a kernel, which gives whole tensors",
          concat("call it by itself, as in 'y = ", text, "(...)', and then read 'y[...]'"));
  }

  void call(const Step &step) {
    auto [text, span] = step.name;
    const Defs::Entry *caller = frames.back().def;
    if (!caller)
      refuseKernel(step.name);
    if (!caller && declared.tensors.contains(text) && !isCallable(text) && !defs.contains(text))
      source.refuse(span, quote(text) + " is a tensor, not a function",
                    concat("read it with '", text, "[...]'"));
    if (const Defs::Entry *def = (caller ? *caller->home : defs).resolveCall(step)) {
      bool isInSubscript = step.isInSubscript || frames.back().isInSubscript;
      return frames.push_back(
          {&def->def->body, def, pop(step.count), span, isInSubscript, scope.size()});
    }

    countOperations(std::max(step.count, 2U) - 1);
    Term term = start(Form::Clamp, step, step.count);
    if (std::optional<DType> type = parseDType(text)) {
      if (isPacked(*type))
        source.refuse(span, quote(text) + " is only for input tensors",
                      "cast to " + quote(nameOf(unpacked(*type))));
      term.form = Form::Cast;
      term.type.element = *type;
    } else if (std::optional<Function> function = findFunction(text)) {
      term.form = Form::Apply;
      term.function = *function;
    }
    push(std::move(term));
  }

  void makeCondition(TermId &value, const Step &step) {
    Term cast = start(Form::Cast, step);
    cast.operands = {value};
    cast.isLogical = true;
    value = kernel.add(std::move(cast));
  }

  void operate(const Step &step) {
    countOperations(1);
    Term term = start(Form::Apply, step, step.count);
    TermId right = term.operands.back();
    term.isLogical = step.opcode == Opcode::Logic;
    if (term.isLogical)
      for (TermId &operand : term.operands)
        makeCondition(operand, step);
    if (step.function == Function::Select)
      makeCondition(term.operands[0], step);
    if (step.isSwapped)
      std::ranges::reverse(term.operands);
    push(std::move(term));
    if (step.keepsRight)
      stack.push_back(right);
  }

  void open(const Step &step) {
    auto [text, span] = step.name;
    const auto &binders = frames.back().code->binders[step.count];
    bool takesOneIndex = keepsIndex(text) || text.starts_with("arg");
    if (takesOneIndex && binders.size() > 1)
      source.refuse(binders[1].name.span, quote(text) + " takes one index");
    reductions.push_back({scope.size(), softmaxDimensions, IndexId(kernel.indices.size())});
    if (!keepsIndex(text))
      return bind(binders);

    const syntax::Binder &binder = binders.front();
    IndexId index = reductions.back().index = findIndex(binder.name.text);
    if (index == none)
      source.refuse(binder.name.span,
                    concat("the index of a ", text, " must be in scope, and ",
                           quote(binder.name.text), " is not"),
                    concat("a ", text, " keeps its index: 'p[i, j] = ", text, "[j](s[i, j])'"));
    if (binder.extent)
      source.refuse(binder.extent->start, concat("the index of a ", text, " already has an extent"),
                    concat("limit it with '", text, "[j where j < n]'"));
    if (std::size_t d = index - equation.firstIndex;
        d < kernel.tensors[equation.tensor].shape.size())
      softmaxDimensions |= 1U << d;
  }

  void close(const Step &step) {
    countOperations(1);
    std::optional<Reducer> reducer = findReducer(step.name.text);
    Term term = start(reducer                    ? Form::Reduce
                      : step.name.text == "rank" ? Form::Rank
                                                 : Form::Softmax,
                      step, 1 + step.hasOption);
    term.reducer = reducer.value_or(Reducer::Sum);
    term.subject = reductions.back().index;
    if (step.hasOption)
      makeCondition(term.operands[0], step);
    scope.resize(reductions.back().scopeSize);
    softmaxDimensions = reductions.back().softmaxDimensions;
    reductions.pop_back();
    push(std::move(term));
  }

  Kernel &kernel;
  const Source &source;
  const Declarations &declared;
  const Module &module;
  const Defs &defs;
  Equation &equation;
  std::size_t &expansionLeft;

  std::vector<Frame> frames;
  std::vector<TermId> stack;
  std::vector<IndexId> scope;
  std::vector<OpenReduction> reductions;
  std::uint8_t softmaxDimensions = 0;
  std::size_t operations = 0;
};

} // namespace

Kernel resolveNames(Module &module, const syntax::Kernel &written, std::size_t &expansionLeft) {
  Kernel kernel{module.source};
  Declarations declared(kernel, written, module);
  for (const auto &[equation, side] : declared.rightSides)
    EquationResolver(kernel, declared, module, kernel.equations[equation], expansionLeft).run(side);
  return kernel;
}

} // namespace heddle::frontend::draft
