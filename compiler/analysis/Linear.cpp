#include "compiler/analysis/Linear.h"

namespace heddle::compiler {

using namespace expr;
using plan::Expr;

/// Larger numbers could overflow what is computed from them.
static bool isModest(const Expr &size) {
  constexpr int64_t largest = int64_t(1) << 31;
  int64_t number = size.constant().value_or(0);
  return -largest < number && number < largest;
}

static std::optional<Linear> plusMultiple(Linear sum, const Linear &term, const Expr &factor) {
  for (const auto &[index, slope] : term.slopes)
    sum.slopes[index] = sum.slopes.lookup(index) + slope * factor;
  sum.offset = sum.offset + term.offset * factor;
  if (!isModest(sum.offset) || !llvm::all_of(llvm::make_second_range(sum.slopes), isModest))
    return std::nullopt;
  return sum;
}

static std::optional<Linear> linearOf(Value value, int depth) {
  constexpr int deepest = 8;
  if (isa<BlockArgument>(value)) {
    Linear index;
    index.slopes[value] = 1;
    return index;
  }
  if (std::optional<Expr> size = sizeOf(value))
    return isModest(*size) ? std::optional(Linear{{}, *size}) : std::nullopt;
  if (auto conversion = value.getDefiningOp<CastOp>()) {
    DType from = dtypeOf(conversion.getInput()), to = dtypeOf(value);
    bool isExact = !isFloat(from) && !isFloat(to) && (conversion.getExact() || holdsAll(to, from));
    return isExact ? linearOf(conversion.getInput(), depth) : std::nullopt;
  }
  using enum Function;
  auto op = value.getDefiningOp<ApplyOp>();
  if (!op || !llvm::is_contained({Add, Sub, Mul}, op.getFunction()) || depth > deepest ||
      !(op.getExact() || dtypeOf(value) == DType::i64))
    return std::nullopt;
  std::optional<Linear> a = linearOf(op.getInputs()[0], depth + 1);
  std::optional<Linear> b = a ? linearOf(op.getInputs()[1], depth + 1) : std::nullopt;
  if (!b)
    return std::nullopt;
  if (op.getFunction() != Mul)
    return plusMultiple(*a, *b, op.getFunction() == Add ? 1 : -1);
  if (a->slopes.empty())
    std::swap(a, b);
  return b->slopes.empty() ? plusMultiple({}, *a, b->offset) : std::nullopt;
}

std::optional<Linear> linearOf(Value value) { return linearOf(value, 0); }

std::optional<Shift> shiftOf(Value value) {
  std::optional<Linear> sum = linearOf(value);
  if (sum && sum->slopes.empty())
    return Shift{{}, sum->offset};
  if (sum && sum->slopes.size() == 1 && sum->slopes.front().second == 1)
    return Shift{sum->slopes.front().first, sum->offset};
  return std::nullopt;
}

} // namespace heddle::compiler
