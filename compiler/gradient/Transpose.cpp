/// The adjoint of a read sums over all of the reader's indices where the subscripts equal the point
/// `u`. Each equation that can be solved takes one index out of that sum:
///
///     x[i]                    i = u
///     x[2 * i + r]            i = (u - r) // 2, where (u - r) % 2 == 0
///     x[g * G + k], k < G     k = u % G, and g = u // G
///     x[h // G]               h = u * G + q, for a new q < G
///     x[(d + 1) % D], d < D   d = (u - 1) % D
///     where key[r] == v       v = key[r]: a keyed sum becomes a gather
///
/// The others stay as conditions, so a gather becomes a keyed sum.

#include "compiler/gradient/Transpose.h"

#include "compiler/gradient/Affine.h"

#include <algorithm>
#include <list>

namespace heddle::gradient {
namespace {

using plan::Expr;

class Solver {
public:
  Solver(Algebra &algebra, const Access &access, const Adjoint &adjoint) : algebra(algebra) {
    // A recurrence has the same indices on both sides.
    std::map<IndexId, NodeId> copies;
    for (const Indices *some : {&access.left, &access.reduced})
      for (IndexId index : *some) {
        auto [name, extent] = algebra.indices[index];
        copies[index] = algebra.index(addUnknown(name, extent, some == &access.left ? 2 : 1));
      }
    std::vector<std::size_t> order;
    for (frontend::Sweep sweep : access.sweeps)
      order.push_back(sweep.dimension);
    for (bool takesPlain : {true, false})
      for (std::size_t d = 0; d < access.point.size(); ++d)
        if (bool(algebra.as<IndexValue>(access.subscripts[d])) == takesPlain && !contains(order, d))
          order.push_back(d);
    for (std::size_t d : order) {
      NodeId subscript = substitute(algebra, access.subscripts[d], copies);
      conditions.push_back(
          {algebra.apply(Function::Equal, {algebra.index(access.point[d]), subscript})});
    }
    for (NodeId condition : adjoint.conditions)
      conditions.push_back({substitute(algebra, condition, copies), Origin::User});
    value = substitute(algebra, adjoint.value, copies);
  }

  /// With `plainOnly`, it solves no equation that has several unknowns.
  Transposed run(bool plainOnly) {
    for (auto next = conditions.begin(); next != conditions.end();) {
      const Nodes *sides = algebra.operandsOf(next->test, Function::Equal);
      Affine form;
      if (sides && next->origin != Origin::Solution && !isFloat(algebra[sides->front()].type)) {
        form = Affine(algebra, sides->back());
        form.add(Affine(algebra, sides->front()), -1);
      }
      if ((!plainOnly || unknownAtoms(form).size() == 1) && solve(form)) {
        conditions.erase(next);
        next = conditions.begin();
      } else {
        ++next;
      }
    }

    for (const Unknown &unknown : unknowns)
      result.summed.push_back(unknown.index);
    for (auto [test, origin] : conditions) {
      bool isInner = algebra.varies(test, result.summed);
      algebra.conjoin(isInner ? result.where : result.outer.conditions, test);
      result.isMasked |= isInner && origin == Origin::User;
      isKeyed |= isInner && origin == Origin::Subscript;
      testsSolution |= isInner && origin == Origin::Solution;
    }
    result.outer.value = value;
    return std::move(result);
  }

  /// After `run`: some subscript is unsolved, and some solution must be tested for each term.
  bool isKeyed = false, testsSolution = false;

private:
  enum class Origin : std::uint8_t { Subscript, User, Solution };
  struct Condition {
    NodeId test;
    Origin origin = Origin::Subscript;
  };
  struct Unknown {
    IndexId index;
    /// The left side's indices are the long ones, so they are the best to be rid of.
    int priority;
  };

  IndexId addUnknown(const std::string &name, const Expr &extent, int priority) {
    unknowns.push_back({algebra.newIndex(name, extent), priority});
    return unknowns.back().index;
  }
  const Expr &extentOf(IndexId index) const { return algebra.indices[index].extent; }

  bool isUnknown(NodeId atom) const {
    return std::ranges::any_of(
        unknowns, [&](const Unknown &each) { return algebra.varies(atom, each.index); });
  }
  Nodes unknownAtoms(const Affine &form) const {
    Nodes atoms;
    for (const auto &[atom, multiplier] : form.terms)
      if (isUnknown(atom))
        atoms.push_back(atom);
    return atoms;
  }

  /// The unknown indices that are atoms of the form and in no other atom, best first.
  Indices candidatesIn(const Affine &form) {
    Indices found;
    for (int priority = 2; priority >= 0; --priority)
      for (const Unknown &each : unknowns) {
        auto holdsIt = [&](const auto &term) { return algebra.varies(term.first, each.index); };
        auto term = form.terms.find(algebra.index(each.index));
        if (each.priority == priority && term != form.terms.end() &&
            std::ranges::count_if(form.terms, holdsIt) == 1 &&
            (isNonNegative(term->second) || isNonNegative(-term->second)))
          found.push_back(each.index);
      }
    return found;
  }

  /// Solves `form == 0`, or changes nothing.
  bool solve(const Affine &form) {
    Nodes atoms = unknownAtoms(form);
    Indices candidates = candidatesIn(form);
    for (IndexId digit : candidates)
      if (atoms.size() > 1 && solveDigit(form, digit))
        return true;
    if (!candidates.empty()) {
      assign(candidates.front(), isolate(form, algebra.index(candidates.front())));
      return true;
    }
    return atoms.size() == 1 && invertDivision(form, atoms.front());
  }

  void divideBy(const Expr &size) {
    if (!size.constant())
      result.divisors.insert(size);
  }

  /// The value of one atom.
  NodeId isolate(Affine form, NodeId atom) {
    Expr multiplier = form.terms.extract(atom).mapped();
    bool isPositive = isNonNegative(multiplier);
    Affine rest;
    rest.add(form, isPositive ? -1 : 1);
    Expr magnitude = isPositive ? multiplier : -multiplier;
    if (magnitude == 1)
      return rest.build(algebra);
    divideBy(magnitude);
    Nodes sides{rest.build(algebra), algebra.size(magnitude)};
    NodeId remainder = algebra.apply(Function::Mod, sides);
    conditions.push_back(
        {algebra.apply(Function::Equal, {remainder, algebra.size(0)}), Origin::Solution});
    return algebra.apply(Function::FloorDiv, sides);
  }

  /// `size / divisor`, if that is plainly whole.
  std::optional<Expr> exactQuotient(const Expr &size, const Expr &divisor) const {
    std::vector<Expr> guesses{1, floorDiv(size, divisor)};
    for (const Unknown &each : unknowns)
      guesses.push_back(extentOf(each.index));
    for (const Expr &guess : guesses)
      if (guess * divisor == size)
        return guess;
    return std::nullopt;
  }

  /// The lowest digit of a number: every other unknown has a multiple of its extent.
  bool solveDigit(const Affine &form, IndexId digit) {
    Expr base = extentOf(digit);
    Affine higher, known;
    known.constant = -form.constant;
    if (form.terms.at(algebra.index(digit)) != 1 || base == 0)
      return false;
    for (const auto &[atom, multiplier] : form.terms) {
      std::optional<Expr> place = exactQuotient(multiplier, base);
      if (!isUnknown(atom))
        known.terms[atom] = -multiplier;
      else if (atom != algebra.index(digit) && !place)
        return false;
      else if (atom != algebra.index(digit))
        higher.terms[atom] = *place;
    }
    Nodes sides{known.build(algebra), algebra.size(base)};
    conditions.push_back({algebra.apply(
        Function::Equal, {algebra.apply(Function::FloorDiv, sides), higher.build(algebra)})});
    divideBy(base);
    assign(digit, algebra.apply(Function::Mod, sides));
    return true;
  }

  bool invertDivision(const Affine &form, NodeId atom) {
    const auto *applied = algebra.as<Apply>(atom);
    std::optional<Expr> divisor =
        applied ? sizeAt(algebra, applied->operands.back()) : std::nullopt;
    if (!divisor || algebra[atom].type != DType::i64 || *divisor == 0 || !isNonNegative(*divisor) ||
        form.terms.at(atom) * form.terms.at(atom) != 1)
      return false;
    Affine dividend(algebra, applied->operands.front());
    for (IndexId index : candidatesIn(dividend)) {
      Expr multiplier = dividend.terms.at(algebra.index(index));
      if (applied->function == Function::FloorDiv) {
        divideBy(*divisor);
        dividend.add(Affine(algebra, isolate(form, atom)), -*divisor);
        dividend.terms[algebra.index(addUnknown("q", *divisor, 0))] = -1;
        assign(index, isolate(dividend, algebra.index(index)));
        return true;
      }
      if (applied->function == Function::Mod && extentOf(index) == *divisor &&
          multiplier * multiplier == 1) {
        NodeId remainder = isolate(form, atom);
        require(conditionsOfRange(algebra, remainder, *divisor));
        dividend.add(Affine(algebra, remainder), -1);
        NodeId unreduced = isolate(dividend, algebra.index(index));
        assign(index, conditionsOfRange(algebra, unreduced, *divisor).empty()
                          ? unreduced
                          : algebra.apply(Function::Mod, {unreduced, algebra.size(*divisor)}));
        return true;
      }
    }
    return false;
  }

  void require(const Nodes &tests) {
    for (NodeId test : tests)
      conditions.push_back({test, Origin::Solution});
  }

  /// Whether the value is 0 once the index is out of range, as the reads that then give 0 are all
  /// that varies with it. That is a convolution's padding, which needs no `where`.
  bool vanishesOutside(IndexId index) {
    auto varies = [&](NodeId id) { return algebra.varies(id, index); };
    auto isPadded = [&](NodeId factor) {
      const auto *read = algebra.as<Read>(algebra.withoutCasts(factor));
      if (!read || (read->fallback && !algebra.isConstant(*read->fallback, 0)))
        return false;
      for (std::size_t d = 0; d < read->subscripts.size(); ++d)
        if (read->subscripts[d] == algebra.index(index) &&
            algebra.tensors[read->tensor].shape[d] == extentOf(index))
          return true;
      return false;
    };
    Factors factors(algebra, value);
    std::erase_if(factors.multipliers, [&](NodeId factor) { return !varies(factor); });
    return !factors.multipliers.empty() && std::ranges::all_of(factors.multipliers, isPadded) &&
           std::ranges::none_of(factors.divisors, varies);
  }

  void assign(IndexId index, NodeId solution) {
    if (!vanishesOutside(index))
      require(conditionsOfRange(algebra, solution, extentOf(index)));
    std::erase_if(unknowns, [&](const Unknown &each) { return each.index == index; });
    value = substitute(algebra, value, {{index, solution}});
    for (Condition &condition : conditions)
      condition.test = substitute(algebra, condition.test, {{index, solution}});
  }

  Algebra &algebra;
  std::vector<Unknown> unknowns;
  std::list<Condition> conditions;
  NodeId value;
  Transposed result;
};

} // namespace

Transposed transpose(Algebra &algebra, const Access &access, const Adjoint &adjoint) {
  Solver solver(algebra, access, adjoint);
  Transposed solved = solver.run(/*plainOnly=*/false);
  // A keyed sum visits each term once, unless half a solution hides one of its keys.
  bool isHalfSolved = solver.isKeyed && solver.testsSolution && !solved.divisors.empty();
  return isHalfSolved ? Solver(algebra, access, adjoint).run(/*plainOnly=*/true) : solved;
}

} // namespace heddle::gradient
