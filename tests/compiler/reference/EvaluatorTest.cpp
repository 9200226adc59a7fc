#include "compiler/reference/Evaluator.h"
#include "compiler/frontend/Frontend.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/Sparse.h"

#include <cmath>
#include <gtest/gtest.h>
#include <iomanip>

namespace heddle::reference {
namespace {

using runtime::HostTensor;

frontend::Program parse(std::string_view source) {
  return frontend::parseProgram(source, "t.hd", "");
}

HostTensor vectorOf(DType type, std::initializer_list<double> values) {
  HostTensor tensor(type, {std::ssize(values)});
  for (std::int64_t i = 0; double value : values)
    tensor.set(i++, value);
  return tensor;
}

std::string spell(const HostTensor &tensor) {
  std::string text;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    double value = tensor.getReal(i);
    text += concat(i == 0 ? "" : " ", std::setprecision(tensor.type() == DType::f32 ? 5 : 20),
                   std::isnan(value) ? NAN : value + 0);
  }
  return text;
}

TEST(Evaluator, GivesTheValuesOfTheLanguage) {
  const HostTensor x = vectorOf(DType::f32, {-2.5, 0, 1.5, NAN}),
                   a = vectorOf(DType::i32, {-7, 7, INT32_MIN, 5}),
                   b = vectorOf(DType::i32, {2, -2, -1, 0});
  const struct {
    std::string_view type, source, values;
  } cases[] = {
      {"i32", "a[i] // b[i]", "-4 -4 -2147483648 0"},
      {"i32", "a[i] % b[i]", "1 -1 0 0"},
      {"i64", "a[i] - 1", "-8 6 2147483647 4"},
      {"i64", "i64(a[i]) - 1", "-8 6 -2147483649 4"},
      {"i32", "abs(a[i])", "7 7 -2147483648 5"},
      {"i32", "a[i] << b[i]", "-28 0 0 5"},
      {"i32", "a[i] >> b[i]", "-2 0 -1 5"},
      {"i32", "a[i] << 32", "0 0 0 0"},
      {"i32", "a[i] ** b[i]", "49 0 0 1"},
      {"i32", "popcount(b[i])", "1 31 32 0"},
      {"i32", "~b[i] & 6 | 1", "5 1 1 7"},
      {"u8", "a[i] * 60", "0 255 0 255"},
      {"i8", "i8(x[i] * 100)", "-128 0 127 0"},
      {"bool", "b[i]", "1 1 1 0"},
      {"bool", "0 <= x[i] != 1.5 or not b[i]", "0 1 0 1"},
      {"f32", "x[i] // 2", "-2 0 0 nan"},
      {"f32", "x[i] // 0.1", "-25 0 14 nan"},
      {"f32", "1.0 // 0.1 + x[i] // inf", "8 9 9 nan"},
      {"f32", "x[i] % -2", "-0.5 0 -0.5 nan"},
      {"f32", "round(x[i])", "-2 0 2 nan"},
      {"f32", "max(x[i], 1) + min(0, x[i])", "-1.5 1 1.5 nan"},
      {"f32", "if x[i] >= 0 then sqrt(x[i]) else -1", "-1 0 1.2247 -1"},
      {"f32", "2 ** -i", "1 0.5 0.25 0.125"},
      {"f32", "x[i] * 1e38 * 2 / 4", "-inf 0 7.5e+37 nan"},
      {"f32", "sigmoid(x[i])", "0.075858 0.5 0.81757 nan"},
      {"f32", "silu(x[i])", "-0.18965 0 1.2264 nan"},
      {"f32", "gelu(x[i])", "-0.015524 0 1.3998 nan"},
      {"f32", "gelu_tanh(x[i])", "-0.015084 0 1.3996 nan"},
      {"e4m3", "x[i] * 200", "-448 0 288 nan"},
      {"f32", "x[i + 2] ?? b[i - 3] ?? 9", "1.5 nan 9 2"},
      {"f32", "sum[j where j < i](x[j])", "0 -2.5 -2.5 -1"},
      {"f32", "mean[j where j < i](a[j] % 4)", "nan 1 2 1.3333"},
      {"i32", "prod[j where j < i](b[j])", "1 2 -4 4"},
      {"f32", "max[j where 0 < j <= i](x[j])", "-inf 0 1.5 nan"},
      {"i64", "min[j where j < i](b[j])", "2147483647 2 -2 -2"},
      {"i32", "argmax[j where 0 < j <= i](x[j])", "-1 1 2 3"},
      {"i32", "argmin[j where j >= i](abs(b[j]) // 2)", "2 2 2 3"},
      {"i32", "sum[j < 0, k](a[k])", "0 0 0 0"},
      {"i32", "sum[j < 30, k < 20](j * k * sum[j < 2](i))", "0 165300 330600 495900"},
      {"f32", "softmax[i where i < 3](x[i])", "0.014753 0.17973 0.80551 0"},
      {"f32", "softmax[i](-inf)", "0 0 0 0"},
      {"f32", "softmax[i where i > 0](x[i])", "0 nan nan nan"},
      {"i32", "(y[i + 1] ?? 100) + b[i]", "99 97 99 100"},
      {"u8", "(y[i - 1] ?? 0) + 200 - 100 * i", "200 255 255 155"},
  };
  for (const auto &[type, source, values] : cases) {
    frontend::Program program = parse(concat(
        "kernel f(x: f32[N], a: i32[N], b: i32[N]) -> (y: ", type, "[N]) { y[i] = ", source, '}'));
    Evaluator evaluator(program, {{"N", 4}}, {x.view(), a.view(), b.view()});
    HostTensor y = evaluator.whole("y");
    EXPECT_EQ(spell(y), values) << source;
    for (int i = 0; i < 4; ++i)
      EXPECT_EQ(encode(evaluator.at("y", i).value, y.type()), y.getBits(i)) << source;
  }
}

TEST(Evaluator, ReadsAnyStridesAndLayout) {
  for (DType type : {DType::f64, DType::bf16, DType::e4m3, DType::i16, DType::i4, DType::b1})
    for (bool isSparse : {false, true}) {
      SCOPED_TRACE(concat(nameOf(type), isSparse ? " sparse" : ""));
      frontend::Program program =
          parse(concat("kernel f(x: ", nameOf(type), "[R, C]", isSparse ? "sparse" : "",
                       ") -> (y: f64[C, R]) { y[c, r] = x[r, c] }"));
      HostTensor dense = HostTensor::random(type, {3, 301}, 1);
      if (isSparse)
        runtime::pruneSparse(dense);
      HostTensor stored = isSparse ? runtime::compressSparse(dense, "x") : dense;

      // The rows backwards.
      TensorView view = stored.view();
      runtime::Storage storage(type, isSparse);
      view.data = stored.bytes().data() + 2 * storage.rowBytes(301);
      view.strides = {-storage.rowBytes(301) / storage.strideUnit(), 1};
      HostTensor y = Evaluator(program, {{"R", 3}, {"C", 301}}, {view}).whole("y");
      for (std::int64_t i = 0; i < y.size(); ++i)
        ASSERT_EQ(y.getReal(i), dense.getReal((2 - i % 3) * 301 + i / 3)) << i;
    }
}

TEST(Evaluator, RunsRecurrencesOfAnyDepthFromTheirLastPoint) {
  frontend::Program program = parse(R"(kernel f() -> (total: i64, paths: i64, spread: i64[W]) {
    s[i < N] = (s[i - 1] ?? 0) + i64(i)
    total = s[N - 1]
    p[i < 30, j < 30] = (p[i - 1, j] ?? (j == 0)) + i64(p[i, j - 1] ?? 0)
    paths = p[29, 29]
    r[t < 9, j] = sum[k < W where k <= j](r[t - 1, k] ?? i64(k == 0))
    spread[j] = r[8, j]
  })");
  Evaluator evaluator(program, {{"N", 100'000}, {"W", 40}}, {});
  EXPECT_EQ(evaluator.at("total", 0).value, Number(std::int64_t{4'999'950'000}));
  EXPECT_EQ(evaluator.at("paths", 0).value,
            Number(std::int64_t{30'067'266'499'541'040}));                        // C(58, 29)
  EXPECT_EQ(evaluator.at("spread", 39).value, Number(std::int64_t{314'457'495})); // C(47, 8)
}

TEST(Evaluator, RunsTheLongestEquation) {
  std::string sum = "i32(i)";
  for (int i = 1; i < 100'000; ++i)
    sum += "+1";
  frontend::Program program = parse("kernel f() -> (y: i32[3]) { y[i] = " + sum + "}");
  EXPECT_EQ(spell(Evaluator(program, {}, {}).whole("y")), "99999 100000 100001");
}

TEST(Evaluator, ComputesOnlyWhatAPointNeedsAndOnlyOnce) {
  frontend::Program program = parse(R"(kernel f(Q: f16[S, D], V: f16[S, D]) -> (O: f32[S, D]) {
    s[i, j] = sum[d](Q[i, d] * Q[j, d])
    O[i, d] = sum[j](softmax[j](s[i, j]) * V[j, d])
  })");
  constexpr std::int64_t rows = 16384, columns = 64;
  HostTensor half = vectorOf(DType::f16, {0.5});
  TensorView everywhere(half.bytes().data(), DType::f16, {rows, columns}, {0, 0});
  Evaluator evaluator(program, {{"S", rows}, {"D", columns}}, {everywhere, everywhere});
  EXPECT_EQ(evaluator.at("O", rows * columns - 1).value, Number(0.5));
  std::int64_t first = evaluator.work();
  EXPECT_LT(first, 10 * rows * columns);
  EXPECT_EQ(evaluator.at("O", rows * columns - 2).value, Number(0.5));
  EXPECT_LT(evaluator.work() - first, 20 * rows);
}

TEST(Evaluator, StopsWhenAskedAndGoesOnAfterwards) {
  frontend::Program program = parse("kernel f() -> (y: i64) { y = sum[i < 1000000](i) }");
  int polls = 0;
  Evaluator evaluator(program, {}, {}, {.shouldStop = [&] { return ++polls == 3; }});
  EXPECT_THROW(evaluator.at("y", 0), Stopped);
  EXPECT_EQ(evaluator.at("y", 0).value, Number(std::int64_t{499'999'500'000}));
}

/// The front end's proofs, held to the values: a call that would read outside `x` is never
/// accepted.
TEST(Evaluator, AgreesWithTheProofsOfRange) {
  constexpr std::string_view operators[] = {"-", "*", "//", "%", "**", "&", "|", "^", "<<", ">>"};
  constexpr std::string_view operands[] = {"i", "(2 - i)", "s",           "(i * s)",
                                           "3", "-2",      "i32(i * 1.5)"};
  int accepted = 0;
  for (std::string_view op : operators)
    for (std::string_view a : operands)
      for (std::string_view b : operands) {
        std::string subscript = concat("i64(", a, op, b, ") + 40");
        auto kernel = [](const auto &...body) {
          return parse(concat("kernel f(s: i64) -> (y: i64[5]) { y[i] = ", body..., '}'));
        };
        frontend::Program values = kernel(subscript);
        std::vector<plan::Requirement> proof;
        try {
          proof = kernel("x[", subscript, "] x[j < N] = 0").signature.requirements;
        } catch (const Error &) {
          continue;
        }
        for (std::int64_t s : {-3L, -1L, 0L, 1L, 2L, 5L, 62L, 64L, INT64_MAX}) {
          auto accepts = [&](std::int64_t n) {
            return std::ranges::all_of(proof, [&](const plan::Requirement &requirement) {
              return requirement.holds.evaluate({{"N", n}, {"s", s}}) != 0;
            });
          };
          if (!accepts(INT32_MAX))
            continue;
          ++accepted;
          HostTensor y = Evaluator(values, {}, {Number(s)}).whole("y");
          for (int i = 0; i < 5; ++i) {
            auto value = std::get<std::int64_t>(y.get(i));
            ASSERT_TRUE(value >= 0 && value < INT32_MAX && !accepts(value))
                << subscript << " is " << value << " for s = " << s;
          }
        }
      }
  EXPECT_GT(accepted, 2000);
}

TEST(Evaluator, RefusesABadCall) {
  frontend::Program program = parse("kernel f(x: f32[N], n: u8) -> (y: f32) { y = x[n] }");
  HostTensor x(DType::f32, {4}), wrong(DType::f16, {4});
  const std::pair<std::vector<Input>, std::string_view> cases[] = {
      {{x.view()}, "'f' takes 2 inputs, not 1"},
      {{x.view(), x.view()}, "'n' should be a scalar"},
      {{wrong.view(), Number(1.0)}, "'x' is f16[4], but should be f32[4]"},
      {{x.view(), Number(300.0)}, "'n' is 300"},
      {{x.view(), Number(4.0)}, "t.hd:1:46: error: this read of 'x' can be out of range"},
  };
  for (const auto &[inputs, message] : cases) {
    try {
      Evaluator evaluator(program, {{"N", 4}}, inputs);
      ADD_FAILURE() << message;
    } catch (const Error &error) {
      EXPECT_EQ(std::string_view(error.what()).substr(0, message.size()), message);
    }
  }
}

} // namespace
} // namespace heddle::reference
