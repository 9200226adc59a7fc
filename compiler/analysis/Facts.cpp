#include "compiler/analysis/Facts.h"

#include "runtime/plan/Message.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace heddle::compiler {

using plan::Expr;

Facts::Facts(plan::Bindings example, bool trustsExample, bool isRealCall)
    : trustsExample(trustsExample), isRealCall(isRealCall) {
  example.emplace(plan::workspaceAddress().str(), 0);
  this->example = std::make_shared<plan::Bindings>(std::move(example));
}

Facts Facts::afresh() const {
  Facts fresh({}, trustsExample, isRealCall);
  fresh.example = example;
  return fresh;
}

void Facts::Conditions::insert(const Expr &condition) {
  if (known.insert(condition).second)
    inOrder.push_back(condition);
}

double Facts::estimate(const Expr &value) const {
  try {
    return static_cast<double>(value.evaluate(*example));
  } catch (const Error &) {
    return std::numeric_limits<double>::infinity();
  }
}

bool Facts::holds(const Expr &condition) {
  if (condition.constant() || !trustsExample)
    return proves(condition);
  double value = estimate(condition);
  if (value == 1)
    assume(condition);
  if (value == 0)
    prefer(isFalse(condition));
  return value == 1;
}

bool Facts::divides(std::int64_t divisor, const Expr &value) {
  plan::Bindings aligned{{plan::workspaceAddress().str(), 0}};
  Expr rest = plan::workspaceAlignment % divisor == 0 ? value.substitute(aligned) : value;
  return rest.knownDivisor() % divisor == 0 || holds(equal(mod(rest, divisor), 0));
}

bool Facts::happensToDivide(std::int64_t divisor, const Expr &value) {
  return (isRealCall || value.knownDivisor() % divisor == 0) && divides(divisor, value);
}

std::optional<std::int64_t> Facts::fix(const Expr &value) {
  double guess = estimate(value);
  if (!(std::abs(guess) <= std::numeric_limits<std::int32_t>::max()))
    return std::nullopt;
  auto number = static_cast<std::int64_t>(guess);
  return holds(equal(value, number)) ? std::optional(number) : std::nullopt;
}

bool Facts::fitsI32(const Expr &low, const Expr &high) {
  using Limits = std::numeric_limits<std::int32_t>;
  return holds(atMost(Limits::min(), low)) && holds(atMost(high, Limits::max()));
}

void Facts::require(const Expr &condition, std::string_view message) {
  if (estimate(condition) != 1)
    fail(message);
  if (!condition.constant())
    assume(condition);
}

/// A size that makes a tensor of this rank large, but not beyond a card's memory.
static std::int64_t typicalSize(size_t rank) {
  constexpr std::array<std::int64_t, 9> sizes{1, 1 << 24, 4096, 512, 128, 32, 16, 16, 8};
  return sizes[std::min(rank, sizes.size() - 1)];
}

static void completeSizes(const plan::Signature &signature, plan::Bindings &example) {
  for (const std::string &size : signature.sizes) {
    size_t rank = 0;
    for (const plan::Parameter &parameter : signature.parameters)
      for (const Expr &dimension : parameter.shape)
        if (dimension.variables().contains(size))
          rank = std::max(rank, parameter.shape.size());
    example.emplace(size, typicalSize(rank ? rank : 4));
  }
}

/// How far apart dense rows are, in the unit of the tensor's leading strides.
static std::int64_t rowPitch(const plan::Parameter &tensor, std::int64_t columns) {
  int bits = storageBits(tensor.type);
  if (tensor.isSparse)
    return (columns + 255) / 256 * (128 * bits / 8 + 32);
  return isPacked(tensor.type) ? (columns * bits + 7) / 8 : columns;
}

plan::Bindings completeExample(const plan::Signature &signature, plan::Bindings example) {
  completeSizes(signature, example);
  for (const plan::Parameter &parameter : signature.parameters)
    if (parameter.isScalar() && !isFloat(parameter.type)) {
      Number value = convert(parameter.defaultValue.value_or(std::int64_t(1)), parameter.type);
      example.emplace(parameter.name, std::get<std::int64_t>(value));
    }
  for (const plan::Parameter &tensor : signature.parameters) {
    if (tensor.isScalar())
      continue;
    example.emplace(plan::addressOf(tensor.name).str(), 0);
    std::int64_t stride = 1;
    for (size_t d = tensor.shape.size(); d-- > 0;) {
      example.emplace(plan::strideOf(tensor.name, d).str(), stride);
      std::int64_t size = std::max<std::int64_t>(tensor.shape[d].evaluate(example), 1);
      if (d + 1 == tensor.shape.size())
        stride = rowPitch(tensor, size);
      else if (__builtin_mul_overflow(stride, size, &stride))
        fail("'", tensor.name, "' is too large for any memory");
    }
  }
  return example;
}

} // namespace heddle::compiler
