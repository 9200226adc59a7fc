#pragma once

#include <compare>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::plan {

/// Values for the variables of expressions.
using Bindings = std::map<std::string, std::int64_t, std::less<>>;

/// An immutable integer expression over what is known only at a call: sizes, integer scalars,
/// strides and addresses. Conditions are 0 or 1.
///
/// It is kept as a polynomial whose atoms are variables and the operations below, so `==` means
/// "equal as polynomials" and constants fold as the expression is built.
class Expr {
public:
  Expr(std::int64_t value = 0);
  static Expr variable(std::string name);

  /// Reads what `str` writes. Throws `Error` on anything else.
  static Expr parse(std::string_view text);
  std::string str() const;

  std::optional<std::int64_t> constant() const;
  std::set<std::string> variables() const;

  /// A number that divides the value whatever the variables are; 0 for the constant 0.
  std::int64_t knownDivisor() const;

  /// Replaces the variables that are named, and leaves the others.
  Expr substitute(const Bindings &values) const;
  Expr substitute(const std::map<std::string, Expr> &values) const;

  /// Throws `Error` if a variable has no value or the result does not fit 64 bits.
  std::int64_t evaluate(const Bindings &values) const;

  bool operator==(const Expr &other) const;
  std::strong_ordering operator<=>(const Expr &other) const;

  struct Polynomial;
  explicit Expr(std::shared_ptr<const Polynomial> polynomial) : terms(std::move(polynomial)) {}
  const Polynomial &polynomial() const { return *terms; }

private:
  std::shared_ptr<const Polynomial> terms;
};

Expr operator+(const Expr &a, const Expr &b);
Expr operator-(const Expr &a, const Expr &b);
Expr operator-(const Expr &a);
Expr operator*(const Expr &a, const Expr &b);

/// As `//` and `%` in the language: they floor, and give 0 for a divisor of 0.
Expr floorDiv(const Expr &a, const Expr &b);
Expr mod(const Expr &a, const Expr &b);
inline Expr ceilDiv(const Expr &a, const Expr &b) { return floorDiv(a + b - 1, b); }
inline Expr roundUp(const Expr &a, const Expr &b) { return ceilDiv(a, b) * b; }

Expr min(const Expr &a, const Expr &b);
Expr max(const Expr &a, const Expr &b);
Expr select(const Expr &condition, const Expr &ifTrue, const Expr &ifFalse);

/// The bits needed to write `a`: 0 for values up to 0, 1 for 1, 2 for 2 and 3, and so on.
Expr bitWidth(const Expr &a);

Expr atMost(const Expr &a, const Expr &b);
Expr equal(const Expr &a, const Expr &b);
inline Expr less(const Expr &a, const Expr &b) { return atMost(a + 1, b); }
inline Expr both(const Expr &a, const Expr &b) { return min(a, b); }
inline Expr either(const Expr &a, const Expr &b) { return max(a, b); }
inline Expr isFalse(const Expr &condition) { return 1 - condition; }

std::ostream &operator<<(std::ostream &out, const Expr &expr);

} // namespace heddle::plan
