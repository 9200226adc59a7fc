#include "heddle/error.h"
#include "runtime/plan/DType.h"
#include "runtime/plan/Polynomial.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace heddle::plan {
namespace {

TEST(Expr, FoldsAndPrints) {
  const std::pair<const char *, const char *> cases[] = {
      {"(M + 128 - 1) // 128", "(M + 127) // 128"},
      {"(M - 1) // 128 + 1", "(M + 127) // 128"},
      {"(a + b) * (a - b)", "a * a - b * b"},
      {"(8 * a + b) % 8", "b % 8"},
      {"(8 * a + b + 17) // 8", "a + (b + 1) // 8 + 2"},
      {"(4 * a + 3) // 8", "a // 2"},
      {"a // 4 // 2", "a // 8"},
      {"a % 16 % 8", "a % 8"},
      {"a % 8 // 8", "0"},
      {"a // 1 + a % 1 + a // 0 + a % 0", "a"},
      {"a // a", "a // a"},
      {"-7 // 2 * 10 + -7 % 2", "-39"},
      {"min(8 * a, 16 * b) % 8", "0"},
      {"min(N + 1, N) + max(N, N - 4)", "2 * N"},
      {"min(min(a, 8), 4)", "min(a, 4)"},
      {"max(0, min(i, N - 1)) <= max(N - 1, 0)", "1"},
      {"min(1, a <= b)", "a <= b"},
      {"1 - (b == a)", "1 - (a == b)"},
      {"2 * a == 2 * b + 1", "0"},
      {"select(3, a, b) + bit_width(4)", "a + 3"},
      {"$workspace.address % 256 == 0", "$workspace.address % 256 == 0"},
  };
  for (auto [text, folded] : cases)
    EXPECT_EQ(Expr::parse(text).str(), folded) << text;
}

TEST(Expr, FoldingKeepsTheValue) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  auto pick = [&](int count) { return static_cast<int>(random() % count); };
  for (int round = 0; round < 400; ++round) {
    Bindings values = {{"a", pick(41) - 20}, {"b", pick(41) - 20}};
    std::vector<std::pair<Expr, Wide>> pool;
    for (const auto &[name, value] : values)
      pool.emplace_back(Expr::variable(name), value);
    for (int value : {pick(9) - 4, 2 << pick(3), pick(7)})
      pool.emplace_back(value, value);
    for (int step = 0; step < 12; ++step) {
      auto operation = static_cast<Operation>(1 + pick(10));
      auto x = pool[pool.size() - 1 - pick(5)], y = pool[pick(pool.size())], z = pool[pick(5)];
      Expr expr = build(operation, {x.first, y.first, z.first});
      std::int64_t value = narrow(compute(operation, x.second, y.second, z.second));
      ASSERT_EQ(expr.evaluate(values), value) << expr;
      ASSERT_EQ(expr.substitute(values).constant(), value) << expr;
      ASSERT_EQ(Expr::parse(expr.str()), expr);
      ASSERT_EQ(expr.knownDivisor() ? value % expr.knownDivisor() : value, 0) << expr;
      pool.emplace_back(expr, value);
    }
  }
}

TEST(Expr, SharedPartsStaySmall) {
  Expr low = Expr::variable("a"), high = Expr::variable("b"), scale = Expr::variable("s");
  for (int i = 0; i < 100; ++i)
    std::tie(low, high) = std::pair(min(low * scale, high * scale), max(low * scale, high * scale));
  EXPECT_EQ(low.evaluate({{"a", 3}, {"b", 5}, {"s", -1}}), 3);
  EXPECT_EQ(low.substitute(Bindings{{"s", 0}}), 0);
  EXPECT_EQ(low.variables().size(), 3U);
  EXPECT_TRUE(Expr::parse(low.str()) == low);

  Expr power = Expr::parse("a + b + c");
  for (int i = 0; i < 40; ++i)
    power = power * power;
  EXPECT_EQ(power.evaluate({{"a", 3}, {"b", -5}, {"c", 1}}), 1);
}

TEST(Expr, RefusesWhatItCannotComputeOrRead) {
  Bindings large = {{"a", INT64_MAX}};
  EXPECT_EQ(Expr::parse("a * a // a").evaluate(large), INT64_MAX);
  for (const char *text : {"a + 1", "a * a * a", "b"})
    EXPECT_THROW(Expr::parse(text).evaluate(large), Error) << text;
  for (const char *text : {"", "a +", "(a", "min(a)", "a b", "#0", "a < b"})
    EXPECT_THROW(Expr::parse(text), Error) << text;
  EXPECT_THROW(Expr::parse(std::string(100000, '(')), Error);
}

TEST(DType, ConvertsAsTheLanguageSays) {
  using Integer = std::int64_t;
  const std::tuple<Number, DType, Number> cases[] = {
      {1.00390625, DType::bf16, 1.0},
      {1.01171875, DType::bf16, 1.015625},
      {1.00390625 + 1e-12, DType::bf16, 1.0078125},
      {65519.0, DType::f16, 65504.0},
      {65520.0, DType::f16, double{INFINITY}},
      {0x1p-25, DType::f16, 0.0},
      {0x1.1p-25, DType::f16, 0x1p-24},
      {double{INFINITY}, DType::e4m3, 448.0},
      {-1e9, DType::e5m2, -57344.0},
      {1 + 0x1p-12, DType::tf32, 1.0},
      {(Integer{1} << 60) + (Integer{1} << 36) + 1, DType::f32, 0x1.000002p60},
      {Integer{256}, DType::u8, Integer{255}},
      {-2.9, DType::i4, Integer{-2}},
      {double{NAN}, DType::i32, Integer{0}},
      {1e30, DType::i64, Integer{INT64_MAX}},
      {0.5, DType::boolean, Integer{1}},
  };
  for (const auto &[value, type, converted] : cases) {
    EXPECT_EQ(convert(value, type), converted) << nameOf(type);
    EXPECT_EQ(decode(encode(value, type), type), converted) << nameOf(type);
  }
}

TEST(DType, EveryFiniteValueKeepsItsBits) {
  for (DType type : {DType::f16, DType::bf16, DType::e4m3, DType::e5m2, DType::i8, DType::i4})
    for (std::uint64_t bits = 0; bits >> storageBits(type) == 0; ++bits) {
      Number value = decode(bits, type);
      if (!isFloat(type) || std::isfinite(std::get<double>(value)))
        ASSERT_EQ(encode(value, type), bits) << nameOf(type);
      else if (std::isnan(std::get<double>(value)))
        ASSERT_TRUE(std::isnan(std::get<double>(convert(value, type))));
    }
}

} // namespace
} // namespace heddle::plan
