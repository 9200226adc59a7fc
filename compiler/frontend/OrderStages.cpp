/// Groups the equations into cycles, puts each after what it reads, and finds how to walk a cycle.
///
/// A dimension can be swept next if, in it, every read not yet accounted for stays at the same
/// point or steps back one way. That accounts for the reads that step, and can only free other
/// dimensions, so choosing greedily finds an order whenever one exists:
///
///     read              b     i     j
///     H[b, i - 1, j]    0    -1     0     sweeping i accounts for the first two reads,
///     H[b, i - 1, k]    0    -1    any    and then sweeping j for the third;
///     H[b, i, j - 1]    0     0    -1     b stays parallel
///
/// The reads that are left stay within a step. They may be anywhere in it, if they form no cycle.

#include "compiler/frontend/Draft.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <limits>

namespace heddle::frontend::draft {
namespace {

/// An index plus a literal.
struct Shifted {
  IndexId index = none;
  Wide offset = 0;
};

std::vector<Shifted> findShiftedIndices(const Kernel &kernel) {
  std::vector<Shifted> shifted;
  for (const Term &term : kernel.terms) {
    Shifted found{term.form == Form::Index ? term.subject : none};
    bool adds = term.function == Function::Add;
    if (term.form == Form::Apply && (adds || term.function == Function::Sub))
      for (int side = 0; side <= int(adds); ++side) {
        const Term &other = kernel.terms[term.operands[1 - side]];
        Shifted base = shifted[term.operands[side]];
        if (base.index != none && other.form == Form::Literal &&
            holdsExactly(DType::i64, other.literal))
          found = {base.index, base.offset + (adds ? 1 : -1) * std::get<Wide>(other.literal)};
      }
    shifted.push_back(found);
  }
  return shifted;
}

/// A read of a cycle from within it.
struct Dependence {
  std::int32_t reader, writer;
  Span span;
  /// From the left side, in each dimension that all of the cycle has, where it is a literal.
  std::vector<std::optional<Wide>> offsets;
};

class StageOrdering {
public:
  explicit StageOrdering(Kernel &kernel)
      : kernel(kernel), shifted(findShiftedIndices(kernel)),
        visits(kernel.equations.size(), {none, none, false}) {}

  void run() {
    for (std::size_t equation = 0; equation < visits.size(); ++equation)
      if (visits[equation].number == none)
        visit(std::int32_t(equation));
  }

private:
  struct Visit {
    std::int32_t number, lowest;
    bool isOpen;
  };
  using SameStepReads = std::map<std::int32_t, std::vector<const Dependence *>>;

  /// Equations, each with its read of the next.
  using Path = std::vector<std::pair<std::int32_t, const Dependence *>>;

  std::int32_t writerOf(TermId read) const {
    return kernel.tensors[kernel.terms[read].subject].equation;
  }
  const Tensor &tensorOf(std::int32_t equation) const {
    return kernel.tensors[kernel.equations[equation].tensor];
  }

  /// Tarjan's algorithm. The limit on equations bounds its depth.
  void visit(std::int32_t equation) {
    Visit &self = visits[equation] = {visited, visited, true};
    ++visited;
    open.push_back(equation);
    for (TensorId input : kernel.inputsOf(kernel.equations[equation])) {
      std::int32_t writer = kernel.tensors[input].equation;
      if (writer != none && visits[writer].number == none)
        visit(writer);
      if (writer != none && visits[writer].isOpen)
        self.lowest = std::min(self.lowest, visits[writer].lowest);
    }
    if (self.lowest != self.number)
      return;
    auto first = std::ranges::find(open, equation);
    std::vector<std::int32_t> members(first, open.end());
    open.erase(first, open.end());
    std::ranges::sort(members);
    for (std::int32_t member : members)
      visits[member].isOpen = false;
    addStage(members);
  }

  std::string describeCycle(const std::vector<std::int32_t> &members) const {
    std::string text = "the cycle through ";
    for (std::size_t i = 0; i < members.size(); ++i)
      text += concat(i == 0                    ? ""
                     : i + 1 == members.size() ? " and "
                                               : ", ",
                     quote(tensorOf(members[i]).name.text));
    return text;
  }

  std::vector<Dependence> dependencesOf(const std::vector<std::int32_t> &members) const {
    std::size_t rank = std::numeric_limits<std::size_t>::max();
    for (std::int32_t member : members)
      rank = std::min(rank, tensorOf(member).shape.size());
    std::vector<Dependence> dependences;
    for (std::int32_t reader : members)
      for (TermId id : kernel.equations[reader].reads) {
        const Term &read = kernel.terms[id];
        std::int32_t writer = writerOf(id);
        if (!std::ranges::binary_search(members, writer))
          continue;
        Dependence dependence{reader, writer, read.token.span};
        for (std::size_t d = 0; d < rank; ++d) {
          auto [index, offset] = shifted[read.operands[d]];
          bool follows = index == kernel.equations[reader].firstIndex + IndexId(d) &&
                         (read.softmaxDimensions >> d & 1) == 0;
          dependence.offsets.push_back(follows ? std::optional(offset) : std::nullopt);
        }
        dependences.push_back(std::move(dependence));
      }
    return dependences;
  }

  static std::optional<Sweep> nextSweep(const std::vector<Dependence> &left) {
    for (std::size_t d = 0; !left.empty() && d < left.front().offsets.size(); ++d) {
      bool isFree = false, looksBack = false, looksAhead = false;
      for (const Dependence &dependence : left) {
        isFree |= !dependence.offsets[d];
        looksBack |= dependence.offsets[d].value_or(0) < 0;
        looksAhead |= dependence.offsets[d].value_or(0) > 0;
      }
      if (!isFree && looksBack != looksAhead)
        return Sweep{int(d), looksAhead};
    }
    return std::nullopt;
  }

  void refuseCallsIn(const std::vector<std::int32_t> &members) const {
    auto isMember = [&](TensorId input) {
      return std::ranges::binary_search(members, kernel.tensors[input].equation);
    };
    for (std::int32_t member : members)
      if (const Equation &equation = kernel.equations[member];
          equation.call && std::ranges::any_of(kernel.inputsOf(equation), isMember))
        kernel.source.refuse(
            equation.span, describeCycle(members) + " passes through a call",
            "a call needs its arguments whole; write a recurrence within one kernel");
  }

  void addStage(const std::vector<std::int32_t> &members) {
    refuseCallsIn(members);
    Stage stage;
    std::vector<Dependence> left = dependencesOf(members);
    while (std::optional<Sweep> sweep = nextSweep(left)) {
      stage.sweeps.push_back(*sweep);
      std::erase_if(left, [&](const Dependence &d) { return d.offsets[sweep->dimension] != 0; });
    }

    SameStepReads sameStep;
    for (const Dependence &dependence : left)
      sameStep[dependence.reader].push_back(&dependence);
    Path path;
    for (std::int32_t member : members)
      place(member, sameStep, path, stage);
    kernel.stages.push_back(std::move(stage));
  }

  [[noreturn]] void refuseCircle(const Path &circle) const {
    std::vector<std::int32_t> members;
    for (const auto &[equation, read] : circle)
      members.push_back(equation);
    for (const auto &[equation, read] : circle)
      if (!std::ranges::all_of(read->offsets, [](auto offset) { return offset == 0; }))
        kernel.source.refuse(
            read->span, describeCycle(members) + " has no order in which to compute it",
            "each read in a cycle must follow the left side until it steps back by a literal, as "
            "in 'H[i, j - 1]', and all must step the same way; tensors of different ranks need "
            "that dimension in the same place");
    kernel.source.refuse(circle.back().second->span,
                         describeCycle(members) + " reads the very point it defines",
                         "read an earlier point, as in 'H[i - 1] ?? 0', or use a new name");
  }

  /// Appends an equation after those whose same step it reads.
  void place(std::int32_t equation, SameStepReads &sameStep, Path &path, Stage &stage) {
    if (!placed.insert(equation).second)
      return;
    path.emplace_back(equation, nullptr);
    for (const Dependence *dependence : sameStep[equation]) {
      path.back().second = dependence;
      if (auto again = std::ranges::find(path, dependence->writer, &Path::value_type::first);
          again != path.end())
        refuseCircle({again, path.end()});
      place(dependence->writer, sameStep, path, stage);
    }
    path.pop_back();
    stage.equations.push_back(equation);
  }

  Kernel &kernel;
  std::vector<Shifted> shifted;
  std::vector<Visit> visits;
  std::vector<std::int32_t> open;
  std::set<std::int32_t> placed;
  std::int32_t visited = 0;
};

} // namespace

void orderStages(Kernel &kernel) { StageOrdering(kernel).run(); }

} // namespace heddle::frontend::draft
