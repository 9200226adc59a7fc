#include "runtime/plan/Message.h"
#include "runtime/plan/Polynomial.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <unordered_map>

namespace heddle::plan {
namespace {

/// Walks over expressions recurse, so their depth is bounded.
constexpr int maxDepth = 1000;
/// Past these a product stays unexpanded, or repeated squaring would fill the memory.
constexpr std::size_t maxExpandedTerms = 256, maxDegree = 24;

using AtomPointer = std::shared_ptr<const Atom>;

std::strong_ordering compareAtoms(const Atom &a, const Atom &b) {
  if (&a == &b)
    return std::strong_ordering::equal;
  if (a.operation != b.operation)
    return a.operation <=> b.operation;
  return a.operation == Operation::Variable ? a.name <=> b.name : a.operands <=> b.operands;
}

/// Higher degrees come first.
std::strong_ordering compareFactors(const Term &a, const Term &b) {
  if (a.factors.size() != b.factors.size())
    return b.factors.size() <=> a.factors.size();
  for (std::size_t i = 0; i < a.factors.size(); ++i)
    if (auto order = compareAtoms(*a.factors[i], *b.factors[i]); order != 0)
      return order;
  return std::strong_ordering::equal;
}

/// The atoms that are in use. Each removes itself when its last user goes.
class AtomTable {
public:
  static AtomTable &instance() {
    static auto *table = new AtomTable; // Static expressions may outlive any destructor.
    return *table;
  }

  AtomPointer findOrAdd(Atom atom) {
    std::scoped_lock lock(mutex);
    if (auto found = atoms.find(&atom); found != atoms.end()) {
      if (AtomPointer alive = found->second.lock())
        return alive;
      atoms.erase(found);
    }
    AtomPointer added(new Atom(std::move(atom)), [this](const Atom *dead) {
      remove(dead);
      delete dead;
    });
    atoms.emplace(added.get(), added);
    return added;
  }

private:
  void remove(const Atom *atom) {
    std::scoped_lock lock(mutex);
    if (auto found = atoms.find(atom); found != atoms.end() && found->first == atom)
      atoms.erase(found);
  }

  struct Less {
    bool operator()(const Atom *a, const Atom *b) const { return compareAtoms(*a, *b) < 0; }
  };
  std::recursive_mutex mutex;
  std::map<const Atom *, std::weak_ptr<const Atom>, Less> atoms;
};

std::size_t degreeOf(const Expr &expr) {
  const auto &terms = expr.polynomial().terms;
  return terms.empty() ? 0 : terms.front().factors.size();
}

/// Rebuilds an expression with `lookUp(name)`, where it gives something, in place of a variable.
template <typename LookUp>
class Substitution {
public:
  explicit Substitution(LookUp lookUp) : lookUp(lookUp) {}

  Expr of(const Expr &expr) {
    std::vector<Term> sum;
    for (const Term &term : expr.polynomial().terms) {
      Expr product = wideConstant(term.coefficient);
      for (const AtomPointer &atom : term.factors)
        product = product * of(atom);
      const auto &terms = product.polynomial().terms;
      sum.insert(sum.end(), terms.begin(), terms.end());
    }
    return fromTerms(std::move(sum));
  }

private:
  Expr of(const AtomPointer &atom) {
    if (atom->operation == Operation::Variable) {
      std::optional<Expr> value = lookUp(atom->name);
      return value ? *value : fromTerms({{1, {atom}}});
    }
    if (auto found = done.find(atom.get()); found != done.end())
      return found->second;
    std::vector<Expr> operands;
    for (const Expr &operand : atom->operands)
      operands.push_back(of(operand));
    return done[atom.get()] = build(atom->operation, operands);
  }

  LookUp lookUp;
  std::unordered_map<const Atom *, Expr> done;
};

template <typename Map>
Expr substituteFrom(const Expr &expr, const Map &values) {
  return Substitution([&](const std::string &name) {
           auto found = values.find(name);
           return found == values.end() ? std::nullopt : std::optional<Expr>(found->second);
         })
      .of(expr);
}

class Evaluation {
public:
  explicit Evaluation(const Bindings &values) : values(values) {}

  Wide of(const Expr &expr) {
    Wide sum = 0;
    for (const Term &term : expr.polynomial().terms) {
      Wide product = term.coefficient;
      for (const AtomPointer &atom : term.factors)
        product = compute(Operation::Multiply, product, of(*atom));
      sum = compute(Operation::Add, sum, product);
    }
    return sum;
  }

private:
  Wide of(const Atom &atom) {
    if (atom.operation == Operation::Variable) {
      auto found = values.find(atom.name);
      if (found == values.end())
        fail("'", atom.name, "' has no value");
      return found->second;
    }
    if (auto found = done.find(&atom); found != done.end())
      return found->second;
    std::array<Wide, 3> operands{};
    for (std::size_t i = 0; i < atom.operands.size(); ++i)
      operands[i] = of(atom.operands[i]);
    return done[&atom] = compute(atom.operation, operands[0], operands[1], operands[2]);
  }

  const Bindings &values;
  std::unordered_map<const Atom *, Wide> done;
};

} // namespace

void failOverflow() { fail("a size, stride or index is too large for 64-bit arithmetic"); }

Expr fromTerms(std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term &a, const Term &b) { return compareFactors(a, b) < 0; });
  auto result = std::make_shared<Expr::Polynomial>();
  std::vector<Term> &merged = result->terms;
  for (Term &term : terms) {
    if (!merged.empty() && merged.back().factors == term.factors)
      merged.back().coefficient =
          compute(Operation::Add, merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  std::erase_if(merged, [](const Term &term) { return term.coefficient == 0; });
  return Expr(std::move(result));
}

Expr wideConstant(Wide value) { return fromTerms({{value, {}}}); }

Expr intern(Atom atom) {
  for (const Expr &operand : atom.operands)
    for (const Term &term : operand.polynomial().terms)
      for (const AtomPointer &factor : term.factors)
        atom.depth = std::max(atom.depth, factor->depth + 1);
  if (atom.depth > maxDepth)
    fail("an expression over sizes is nested past the limit of ", maxDepth);
  return fromTerms({{1, {AtomTable::instance().findOrAdd(std::move(atom))}}});
}

Expr::Expr(std::int64_t value) : Expr(wideConstant(value)) {}

Expr Expr::variable(std::string name) { return intern({.name = std::move(name)}); }

std::optional<std::int64_t> Expr::constant() const {
  if (degreeOf(*this) > 0)
    return std::nullopt;
  Wide value = terms->terms.empty() ? 0 : terms->terms.front().coefficient;
  auto narrowed = static_cast<std::int64_t>(value);
  return narrowed == value ? std::optional(narrowed) : std::nullopt;
}

std::set<std::string> Expr::variables() const {
  std::set<std::string> names;
  std::set<const Atom *> seen;
  for (std::vector<const Expr *> pending = {this}; !pending.empty();) {
    const Expr *expr = pending.back();
    pending.pop_back();
    for (const Term &term : expr->terms->terms)
      for (const AtomPointer &atom : term.factors) {
        if (atom->operation == Operation::Variable)
          names.insert(atom->name);
        else if (seen.insert(atom.get()).second)
          for (const Expr &operand : atom->operands)
            pending.push_back(&operand);
      }
  }
  return names;
}

Expr Expr::substitute(const Bindings &values) const { return substituteFrom(*this, values); }

Expr Expr::substitute(const std::map<std::string, Expr> &values) const {
  return substituteFrom(*this, values);
}

std::int64_t Expr::evaluate(const Bindings &values) const {
  return narrow(Evaluation(values).of(*this));
}

bool Expr::operator==(const Expr &other) const { return (*this <=> other) == 0; }

std::strong_ordering Expr::operator<=>(const Expr &other) const {
  const auto &mine = terms->terms, &theirs = other.terms->terms;
  for (std::size_t i = 0; i < mine.size() && i < theirs.size(); ++i) {
    if (auto order = compareFactors(mine[i], theirs[i]); order != 0)
      return order;
    if (mine[i].coefficient != theirs[i].coefficient)
      return mine[i].coefficient <=> theirs[i].coefficient;
  }
  return theirs.size() <=> mine.size();
}

Expr operator+(const Expr &a, const Expr &b) {
  std::vector<Term> terms = a.polynomial().terms;
  terms.insert(terms.end(), b.polynomial().terms.begin(), b.polynomial().terms.end());
  return fromTerms(std::move(terms));
}

Expr operator-(const Expr &a) { return a * -1; }
Expr operator-(const Expr &a, const Expr &b) { return a + -b; }

Expr operator*(const Expr &a, const Expr &b) {
  const auto &left = a.polynomial().terms, &right = b.polynomial().terms;
  if (degreeOf(a) > 0 && degreeOf(b) > 0 &&
      (left.size() * right.size() > maxExpandedTerms || degreeOf(a) + degreeOf(b) > maxDegree))
    return intern({Operation::Multiply, {}, {a < b ? a : b, a < b ? b : a}});

  std::vector<Term> terms;
  for (const Term &x : left)
    for (const Term &y : right) {
      Term &product = terms.emplace_back();
      product.coefficient = compute(Operation::Multiply, x.coefficient, y.coefficient);
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors),
                         [](const auto &p, const auto &q) { return compareAtoms(*p, *q) < 0; });
    }
  return fromTerms(std::move(terms));
}

} // namespace heddle::plan
