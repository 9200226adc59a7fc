#pragma once

#include "runtime/plan/Plan.h"

namespace heddle::compiler {

/// What the compiler may assume of sizes, strides and addresses that are known only at a call.
///
/// Code is made for an example call. A pass asks whether something holds, and gets the example's
/// answer. A yes becomes a guard of the variant, so the code is right for every call that is like
/// the example in the ways that were asked about, and no pass keeps a list of its assumptions.
class Facts {
public:
  /// Without `trustsExample` nothing is assumed, and the code serves every call.
  Facts(plan::Bindings example, bool trustsExample, bool isRealCall = false);

  /// The same example with no guards yet, for a trial or for one launch.
  Facts afresh() const;
  /// Takes on a guard, or a preference, that another copy has found.
  void assume(const plan::Expr &condition) { guardList.insert(condition); }
  void prefer(const plan::Expr &condition) { preferenceList.insert(condition); }

  bool holds(const plan::Expr &condition);
  bool divides(std::int64_t divisor, const plan::Expr &value);
  /// The same, but it says no for a made-up example, whose round sizes real calls need not have.
  bool happensToDivide(std::int64_t divisor, const plan::Expr &value);
  /// The example's value, if the code may be made for that alone.
  std::optional<std::int64_t> fix(const plan::Expr &value);
  bool fitsI32(const plan::Expr &low, const plan::Expr &high);

  /// For what no code of ours can do without. Throws `Error` if the example fails it.
  void require(const plan::Expr &condition, std::string_view message);

  /// The example's value. It may steer a choice between right programs, and nothing else.
  double estimate(const plan::Expr &value) const;

  /// Whether the condition is true of all calls, so that relying on it costs no guard.
  static bool proves(const plan::Expr &condition) { return condition.constant().value_or(0) != 0; }

  const std::vector<plan::Expr> &guards() const { return guardList.inOrder; }
  const std::vector<plan::Expr> &preferences() const { return preferenceList.inOrder; }

private:
  struct Conditions {
    void insert(const plan::Expr &condition);

    std::vector<plan::Expr> inOrder;
    std::set<plan::Expr> known;
  };

  std::shared_ptr<const plan::Bindings> example;
  bool trustsExample, isRealCall;
  Conditions guardList, preferenceList;
};

/// Fills in what `example` lacks: large sizes, default scalars, dense strides, aligned addresses.
plan::Bindings completeExample(const plan::Signature &signature, plan::Bindings example);

} // namespace heddle::compiler
