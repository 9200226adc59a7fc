#include "compiler/gradient/Affine.h"

#include "runtime/plan/Polynomial.h"

#include <algorithm>

namespace heddle::gradient {
namespace {

using plan::Expr;

/// Larger numbers are a hash's, and deeper expressions nobody's subscripts.
bool isSmall(const Expr &size) {
  return size.polynomial().terms.size() <= 8 &&
         std::ranges::all_of(size.polynomial().terms, [](const plan::Term &term) {
           return term.factors.size() <= 8 && term.coefficient < plan::dimensionLimit &&
                  term.coefficient > -plan::dimensionLimit;
         });
}
constexpr int deepest = 12;

void collect(const Algebra &algebra, NodeId id, const Expr &scale, int depth, Affine &sum) {
  using enum Function;
  auto descend = [&](NodeId part, const Expr &by) { collect(algebra, part, by, depth + 1, sum); };
  if (std::optional<Expr> size = sizeAt(algebra, id); size && isSmall(*size * scale)) {
    sum.constant = sum.constant + *size * scale;
    return;
  }
  // An index fits an `i32`, and arithmetic in one may wrap.
  if (const auto *cast = algebra.as<Cast>(id);
      cast && !isFloat(algebra[cast->operand].type) &&
      (algebra[id].type == DType::i64 ||
       (algebra[id].type == DType::i32 && algebra.as<IndexValue>(cast->operand))))
    return descend(cast->operand, scale);
  if (const auto *applied = algebra.as<Apply>(id);
      applied && algebra[id].type == DType::i64 && depth < deepest) {
    NodeId a = applied->operands.front(), b = applied->operands.back();
    Function function = applied->function;
    if (function == Add || function == Sub)
      descend(a, scale);
    if (function == Add || function == Sub || function == Neg)
      return descend(b, function == Add ? scale : -scale);
    for (auto [factor, other] : {std::pair{a, b}, {b, a}})
      if (std::optional<Expr> size = sizeAt(algebra, factor);
          function == Mul && size && isSmall(*size * scale))
        return descend(other, *size * scale);
  }
  Affine atom;
  atom.terms[id] = scale;
  sum.add(atom, 1);
}

bool isMultiple(const Expr &size, const Expr &of) {
  return size == of || size == -of ||
         (of.constant() > 0 && size.knownDivisor() % *of.constant() == 0);
}

/// Tidies integer arithmetic, in which a substitution leaves terms that cancel.
NodeId simplified(Algebra &algebra, NodeId id) {
  const auto *applied = algebra.as<Apply>(id);
  if (!applied || algebra[id].type != DType::i64)
    return id;
  std::optional<Expr> divisor = sizeAt(algebra, applied->operands.back());
  if (applied->function == Function::Mod && divisor) {
    Affine rest = Affine(algebra, applied->operands.front()).modulo(*divisor);
    NodeId left = rest.build(algebra);
    return rest.terms.empty() ? algebra.size(mod(rest.constant, *divisor))
           : conditionsOfRange(algebra, left, *divisor).empty()
               ? left
               : algebra.apply(Function::Mod, {left, applied->operands.back()});
  }
  if (applied->function == Function::FloorDiv && divisor) {
    // `(g * m + q) // m`, with q below m.
    Affine whole(algebra, applied->operands.front()), quotient;
    for (const auto &[atom, multiplier] : std::map(whole.terms))
      if (multiplier == *divisor) {
        quotient.terms[atom] = 1;
        whole.terms.erase(atom);
      }
    if (!quotient.terms.empty() &&
        conditionsOfRange(algebra, whole.build(algebra), *divisor).empty())
      return quotient.build(algebra);
  }
  return Affine(algebra, id).build(algebra);
}

} // namespace

Affine::Affine(const Algebra &algebra, NodeId integer) { collect(algebra, integer, 1, 0, *this); }

void Affine::add(const Affine &other, const Expr &scale) {
  for (const auto &[atom, multiplier] : other.terms)
    terms[atom] = terms[atom] + multiplier * scale;
  std::erase_if(terms, [](const auto &term) { return term.second == 0; });
  constant = constant + other.constant * scale;
}

Affine Affine::modulo(const Expr &modulus) const {
  Affine rest = *this;
  std::erase_if(rest.terms, [&](const auto &term) { return isMultiple(term.second, modulus); });
  return rest;
}

NodeId Affine::build(Algebra &algebra) const {
  std::vector<std::pair<NodeId, bool>> parts;
  for (const auto &[atom, multiplier] : terms) {
    bool isNegative = isNonNegative(-multiplier);
    Expr magnitude = isNegative ? -multiplier : multiplier;
    NodeId wide = algebra.cast(atom, DType::i64);
    parts.emplace_back(
        magnitude == 1 ? wide : algebra.apply(Function::Mul, {wide, algebra.size(magnitude)}),
        isNegative);
  }
  if (bool isNegative = isNonNegative(-constant) && !terms.empty(); constant != 0 || terms.empty())
    parts.emplace_back(algebra.size(isNegative ? -constant : constant), isNegative);
  if (auto first = std::ranges::find(parts, false, &std::pair<NodeId, bool>::second);
      first != parts.end())
    std::rotate(parts.begin(), first, first + 1);

  NodeId whole = parts[0].second ? algebra.negated(parts[0].first) : parts[0].first;
  for (auto [part, isNegative] : std::span(parts).subspan(1))
    whole = algebra.apply(isNegative ? Function::Sub : Function::Add, {whole, part});
  return whole;
}

std::optional<Expr> sizeAt(const Algebra &algebra, NodeId id) {
  if (const auto *size = algebra.as<Size>(id))
    return size->value;
  const auto *constant = algebra.as<Constant>(id);
  if (constant && !isFloat(algebra[id].type))
    return std::get<std::int64_t>(constant->value);
  return std::nullopt;
}

bool isNonNegative(const Expr &size) {
  auto isNonNegativeAtom = [](const auto &atom) {
    using enum plan::Operation;
    return atom->operation == Variable ||
           ((atom->operation == FloorDiv || atom->operation == Mod) &&
            std::ranges::all_of(atom->operands, isNonNegative));
  };
  return std::ranges::all_of(size.polynomial().terms, [&](const plan::Term &term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, isNonNegativeAtom);
  });
}

Nodes conditionsOfRange(Algebra &algebra, NodeId value, const Expr &extent) {
  Affine form(algebra, value);
  Expr low = form.constant, high = form.constant;
  std::vector<Expr> counts;
  for (const auto &[atom, multiplier] : form.terms) {
    const auto *index = algebra.as<IndexValue>(atom);
    const Nodes *remainder = algebra.operandsOf(atom, Function::Mod);
    std::optional<Expr> count = index       ? algebra.indices[index->index].extent
                                : remainder ? sizeAt(algebra, remainder->back())
                                            : std::nullopt;
    if (!count || (remainder && *count != extent) ||
        !(isNonNegative(multiplier) || isNonNegative(-multiplier))) {
      low = -1, high = extent;
      break;
    }
    Expr &end = isNonNegative(multiplier) ? high : low;
    end = end + multiplier * (*count - 1);
    counts.push_back(*count);
  }
  Expr room = extent - 1 - high;
  auto isRemainder = [&](const Expr &by) { return room == extent - by * floorDiv(extent, by); };

  Nodes conditions;
  if (!isNonNegative(low))
    conditions.push_back(algebra.apply(Function::LessEqual, {algebra.size(0), value}));
  if (!isNonNegative(room) && std::ranges::none_of(counts, isRemainder))
    conditions.push_back(algebra.apply(Function::Less, {value, algebra.size(extent)}));
  return conditions;
}

NodeId substitute(Algebra &algebra, NodeId root, const std::map<IndexId, NodeId> &values) {
  // Those whose range may differ from that of what they replace.
  std::set<NodeId> moved;
  auto isMoved = [&](NodeId id) { return moved.contains(id); };
  return algebra.rewrite(root, [&](NodeId id, Node node) {
    if (const auto *index = algebra.as<IndexValue>(id); index && values.contains(index->index)) {
      const auto *other = algebra.as<IndexValue>(values.at(index->index));
      if (!other || algebra.indices[other->index].extent != algebra.indices[index->index].extent)
        moved.insert(id);
      return values.at(index->index);
    }
    if (std::ranges::none_of(algebra.operandsOf(id), isMoved))
      return algebra.add(std::move(node.what), node.type);
    moved.insert(id);
    if (const auto *cast = std::get_if<Cast>(&node.what))
      return algebra.cast(cast->operand, node.type);
    if (const auto *read = std::get_if<Read>(&node.what))
      for (std::size_t d = 0; d < read->subscripts.size(); ++d)
        if (isMoved(algebra.as<Read>(id)->subscripts[d]) &&
            !conditionsOfRange(algebra, read->subscripts[d], algebra.tensors[read->tensor].shape[d])
                 .empty())
          return algebra.guarded(*read, node.type);
    return simplified(algebra, algebra.add(std::move(node.what), node.type));
  });
}

NodeId reduce(Algebra &algebra, Reducer reducer, const Indices &over, const Nodes &conditions,
              NodeId term) {
  Reduce made{reducer};
  std::map<IndexId, NodeId> copies;
  for (IndexId index : over) {
    auto [name, extent] = algebra.indices[index];
    made.indices.push_back(algebra.newIndex(name, extent));
    copies[index] = algebra.index(made.indices.back());
  }
  if (!conditions.empty())
    made.where = substitute(algebra, algebra.all(conditions), copies);
  made.term = substitute(algebra, term, copies);
  bool givesPlace = reducer == Reducer::ArgMax || reducer == Reducer::ArgMin;
  return algebra.add(made, givesPlace ? DType::i32 : algebra[term].type);
}

NodeId sum(Algebra &algebra, const Indices &over, const Nodes &conditions, NodeId term) {
  if (over.empty())
    return algebra.orZero(conditions, term);
  Factors factors(algebra, term);
  auto varies = [&](NodeId id) { return algebra.varies(id, over); };
  // A sum with no terms is 0, but not once it has a factor that is not finite.
  auto staysInside = [&](NodeId id) {
    return varies(id) || (!conditions.empty() && !algebra.as<Constant>(id));
  };
  if (std::ranges::all_of(factors.multipliers, staysInside) &&
      std::ranges::all_of(factors.divisors, staysInside) && !factors.isNegative)
    return reduce(algebra, Reducer::Sum, over, conditions, term);

  auto multiply = [&](NodeId product, bool isInside) {
    for (NodeId factor : factors.multipliers)
      if (staysInside(factor) == isInside)
        product = algebra.times(product, factor);
    for (NodeId divisor : factors.divisors)
      if (staysInside(divisor) == isInside)
        product = algebra.over(product, divisor);
    return product;
  };
  NodeId inside = multiply(algebra.constant(1.0, algebra[term].type), true);
  NodeId whole = multiply(reduce(algebra, Reducer::Sum, over, conditions, inside), false);
  return factors.isNegative ? algebra.negated(whole) : whole;
}

} // namespace heddle::gradient
