/// Bounds must pass what the language allows and fail what it does not. The kernels here are models
/// in C++ of what a GPU may do; each comes once right and once with a fault.

#include "compiler/frontend/Frontend.h"
#include "compiler/reference/Verify.h"
#include "runtime/plan/Message.h"

#include <cmath>
#include <gtest/gtest.h>
#include <set>

namespace heddle::reference {
namespace {

using runtime::HostTensor;

frontend::Program parse(std::string_view source) {
  return frontend::parseProgram(source, "t.hd", "");
}

double rounded(double value, DType type) { return std::get<double>(convert(value, type)); }

/// Row-major, with the magnitudes alone if asked.
std::vector<double> valuesOf(HostTensor &tensor, bool makesPositive = false) {
  std::vector<double> values;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    if (makesPositive)
      tensor.set(i, std::abs(tensor.getReal(i)));
    values.push_back(tensor.getReal(i));
  }
  return values;
}

/// A tensor core: each step lines its terms up with the largest, and cuts them to `bits`.
struct TensorCore {
  int step, bits, promoteEvery;

  double dot(const double *a, const double *b, int count) const {
    float total = 0;
    double partial = 0;
    for (int k = 0; k < count; k += step) {
      double largest = std::abs(partial);
      for (int i = k; i < k + step; ++i)
        largest = std::max(largest, std::abs(a[i] * b[i]));
      double unit = largest == 0 ? 1 : std::ldexp(1, std::ilogb(largest) - bits);
      partial = std::trunc(partial / unit) * unit;
      for (int i = k; i < k + step; ++i)
        partial += std::trunc(a[i] * b[i] / unit) * unit;
      if ((k + step) % promoteEvery == 0)
        total += float(std::exchange(partial, 0));
    }
    return total + float(partial);
  }
};

constexpr int never = 1 << 30;
constexpr TensorCore sixteenBitCore{16, 23, never};

TEST(Bounds, OfProducts) {
  constexpr int n = 8, depth = 4096;
  const struct {
    DType operand, result;
    TensorCore core;
    bool fastAccum;
  } cases[] = {
      {DType::bf16, DType::f32, sixteenBitCore, false},
      {DType::f16, DType::bf16, sixteenBitCore, false},
      {DType::e4m3, DType::f32, {32, 13, 128}, false},
      {DType::e4m3, DType::f32, {32, 13, never}, true},
  };
  for (const auto &[operand, result, core, fastAccum] : cases)
    for (bool arePositive : {false, true}) {
      SCOPED_TRACE(concat(nameOf(operand), ' ', nameOf(result), ' ', fastAccum, arePositive));
      frontend::Program program = parse(concat(
          "kernel f(X: ", nameOf(operand), "[N, K], W: ", nameOf(operand),
          "[N, K]) -> (Y: ", nameOf(result), "[N, N]) { Y[m, n] = sum[k](X[m, k] * W[n, k]) }"));
      HostTensor x = HostTensor::random(operand, {n, depth}, 1),
                 w = HostTensor::random(operand, {n, depth}, 2);
      std::vector<double> xs = valuesOf(x, arePositive), ws = valuesOf(w, arePositive);
      Evaluator evaluator(program, {{"N", n}, {"K", depth}}, {x.view(), w.view()}, {fastAccum});
      Expectation expectation(evaluator, "Y");
      auto check = [&](const TensorCore &with, int terms) {
        HostTensor y(result, {n, n});
        for (int i = 0; i < n * n; ++i)
          y.set(i, with.dot(&xs[i / n * depth], &ws[i % n * depth], terms));
        return expectation.check(y.view());
      };
      Verdict right = check(core, depth);
      EXPECT_TRUE(right.isCorrect()) << right.describe();
      EXPECT_EQ(right.checked, n * n);
      if (!fastAccum) {
        EXPECT_GT(check(core, depth - 128).wrong, n * n / 2);
      }
      if (!fastAccum && arePositive) {
        EXPECT_FALSE(check({32, 13, never}, depth).isCorrect());
      }
    }
}

TEST(Bounds, OfAttentionWithARunningMaximum) {
  constexpr int queries = 2, keys = 8192, width = 16, tile = 128;
  HostTensor q = HostTensor::random(DType::bf16, {queries, width}, 1),
             k = HostTensor::random(DType::bf16, {keys, width}, 2),
             v = HostTensor::random(DType::bf16, {width, keys}, 3);
  std::vector<double> qs = valuesOf(q), ks = valuesOf(k), vs = valuesOf(v);
  auto attend = [&](int keysAdded) {
    HostTensor o(DType::f32, {queries, width});
    for (int i = 0; i < queries; ++i) {
      std::vector<double> out(width), p(tile);
      double top = -HUGE_VAL, total = 0;
      for (int first = 0; first < keys; first += tile) {
        for (int j = 0; j < tile; ++j)
          p[j] = sixteenBitCore.dot(&qs[i * width], &ks[(first + j) * width], width) / 4;
        double old = std::exchange(top, std::max(top, std::ranges::max(p)));
        total *= std::exp(old - top);
        for (double &weight : p) {
          total += std::exp(weight - top);
          weight = rounded(std::exp(weight - top), DType::bf16);
        }
        for (int d = 0; d < width; ++d)
          out[d] =
              out[d] * std::exp(old - top) +
              sixteenBitCore.dot(p.data(), &vs[d * keys + first], first < keysAdded ? tile : 0);
      }
      for (int d = 0; d < width; ++d)
        o.set(i * width + d, out[d] / total);
    }
    return o;
  };

  for (std::string_view rest :
       {"p[i, j] = softmax[j](s[i, j]) O[i, d] = sum[j](bf16(p[i, j]) * V[d, j])",
        "p[i, j] = exp(s[i, j] - max[j](s[i, j]))"
        "O[i, d] = sum[j](bf16(p[i, j]) * V[d, j]) / sum[j](p[i, j])"}) {
    frontend::Program program =
        parse(concat("kernel f(Q: bf16[S, D], K: bf16[T, D], V: bf16[D, T]) -> (O: f32[S, D]) {"
                     "s[i, j] = sum[d](Q[i, d] * K[j, d]) / sqrt(D)",
                     rest, '}'));
    Evaluator evaluator(program, {{"S", queries}, {"T", keys}, {"D", width}},
                        {q.view(), k.view(), v.view()});
    Expectation expectation(evaluator, "O");
    Verdict right = expectation.check(attend(keys).view());
    EXPECT_TRUE(right.isCorrect()) << right.describe();
    EXPECT_GT(expectation.check(attend(keys - tile).view()).wrong, queries * width / 2);
  }
}

TEST(Bounds, StayUsefulThroughThreeLayers) {
  constexpr int n = 512;
  frontend::Program program = parse(R"(kernel f(x: bf16[N], W: bf16[N, N]) -> (y: f32[N]) {
    a[i] = bf16(sum[k](x[k] * W[i, k]) / 16)
    b[i] = bf16(sum[k](a[k] * W[i, k]) / 16)
    y[i] = bf16(sum[k](b[k] * W[i, k]) / 16)
  })");
  HostTensor x = HostTensor::random(DType::bf16, {n}, 1),
             w = HostTensor::random(DType::bf16, {n, n}, 2);
  std::vector<double> ws = valuesOf(w);
  auto layers = [&](int termsOfFirst) {
    HostTensor y = x;
    for (int terms : {termsOfFirst, n, n}) {
      std::vector<double> input = valuesOf(y);
      for (int i = 0; i < n; ++i)
        y.set(i, sixteenBitCore.dot(input.data(), &ws[i * n], terms) / 16);
    }
    return y.convertedTo(DType::f32, "y");
  };
  Evaluator evaluator(program, {{"N", n}}, {x.view(), w.view()});
  Expectation expectation(evaluator, "y");
  Verdict right = expectation.check(layers(n).view());
  EXPECT_TRUE(right.isCorrect()) << right.describe();
  EXPECT_GT(expectation.check(layers(n - 16).view()).wrong, n / 2);
}

TEST(Bounds, OfALongSumInOneThread) {
  constexpr int n = 100'000;
  frontend::Program program = parse("kernel f(x: f32[N]) -> (y: f32) { y = sum[i](x[i]) }");
  for (bool areEqual : {false, true}) {
    HostTensor x = HostTensor::random(DType::f32, {n}, 1), y(DType::f32);
    for (int i = 0; areEqual && i < n; ++i)
      x.set(i, 0.1);
    std::vector<double> xs = valuesOf(x, true);
    Evaluator evaluator(program, {{"N", n}}, {x.view()});
    for (int terms : {n, n - 128}) {
      float sum = 0;
      for (int i = 0; i < terms; ++i)
        sum += float(xs[i]);
      y.set(0, sum);
      EXPECT_EQ(verify(evaluator, "y", y.view()).isCorrect(), terms == n) << areEqual;
    }
  }
}

TEST(Bounds, OfSinglePoints) {
  constexpr double any = HUGE_VAL;
  const struct {
    std::string_view source;
    double least, most;
  } cases[] = {
      {"x * 2 + 1", 0, 0},
      {"x / 7", 0, 0},
      {"x / 7 / 7", 0, 0},
      {"sqrt(x) / 7", 0x1p-25, 0x1p-21},
      {"f64(x) / 7", 0, 0},
      {"x // 0.1", 0, 0},
      {"sqrt(x * x) // 3", 1, 1},
      {"bf16(x / 7)", 0, 0},
      {"bf16(x / 3 + 1 / 256)", 0x1p-7, 0x1p-7},
      {"tf32(x)", 0, 0},
      {"tf32(x / 7)", 0x1p-12, 0x1p-10},
      {"tanh(x)", 1e-7, 2e-6},
      {"f16(tanh(x))", 0x1p-11, 0x1p-10},
      {"relu(-exp(x))", 0, 0},
      {"exp(x) - exp(x)", 1e-6, 1e-4},
      {"i32(x / 7)", 0, 0},
      {"i32(x / 3)", 0, 0},
      {"i32(sqrt(x / 3))", 1, 1},
      {"if sqrt(x / 3) < 2 then 5 else 7", 0, 0},
      {"if sqrt(x / 3) < 1 then 5 else 7", 2, 2},
      {"sum[k < 4 where k <= sqrt(x / 3)](10)", 10, 10},
      {"argmax[k < 4](x / (k + 1))", 0, 0},
      {"argmax[k < 4](x / 7 + k * 1e-9)", any, any},
      {"1 / (exp(x) - exp(x))", any, any},
      {"1 / (1 + exp(x * 100))", 0, 1e-30},
      {"silu(-88.722839 * x / 3)", 0, 1e-30},
      {"sigmoid(exp(x * 5) - exp(x * 5))", 0.4, 0.501},
      {"sum[k < 64](e4m3(x) * 2 * e4m3(x) / x)", 1, 10},
      {"log(-x)", 0, 0},
      {"sum[k < 2 where k > 0](f16(k) * f16(x / k))", 0, 1e-5},
  };
  for (const auto &[source, least, most] : cases) {
    frontend::Program program = parse(concat("kernel f(x: f32) -> (y: f64) { y = ", source, '}'));
    double bound = Evaluator(program, {}, {Number(3.0)}).at("y", 0).bound;
    EXPECT_GE(bound, least) << source;
    EXPECT_LE(bound, most) << source;
  }
}

TEST(Verify, NamesTheWorstPoint) {
  frontend::Program program = parse("kernel f() -> (y: f32[30, 70]) { y[r, c] = r + c / 2 }");
  Evaluator evaluator(program, {}, {});
  HostTensor y = evaluator.whole("y");
  y.set(1 * 70 + 3, 2.625);
  y.set(17 * 70 + 5, 19.501);
  EXPECT_EQ(verify(evaluator, "y", y.view()).describe(),
            "y[1, 3] is 2.625, expected 2.5: error 0.125, bound 0 (2 of 2100 wrong)");
  y.set(9 * 70 + 9, NAN);
  EXPECT_EQ(verify(evaluator, "y", y.view()).where, (runtime::Shape{9, 9}));
  EXPECT_THROW(verify(evaluator, "y", HostTensor(DType::f32, {70, 30}).view()), Error);
}

TEST(Verify, AFewPointsMayHaveNoBoundButNotMost) {
  // Rounding decides which element a point reads, where `i` is below `close`.
  frontend::Program program =
      parse("kernel f(x: f32[4], close: i32) -> (y: f32[10]) {"
            "  y[i] = x[i32(exp(log(if i < close then 2.0 + 0 * x[0] else 2.5)))] ?? 0 }");
  HostTensor x = HostTensor::random(DType::f32, {4}, 1);
  for (std::int64_t close : {2, 9}) {
    Evaluator evaluator(program, {}, {x.view(), Number(close)});
    HostTensor y = evaluator.whole("y");
    y.set(0, 1e9);
    Verdict verdict = verify(evaluator, "y", y.view());
    EXPECT_TRUE(verdict.isCorrect() && verdict.unbounded == close) << verdict.describe();
    EXPECT_EQ(verdict.isConclusive, close == 2);
    y.set(0, NAN);
    EXPECT_EQ(verify(evaluator, "y", y.view()).wrong, 1);
  }
}

TEST(Verify, FindsALoneNanThatTheSampleMisses) {
  frontend::Program program = parse("kernel f() -> (y: f16[300, 500]) { y[r, c] = r + c }");
  Evaluator evaluator(program, {}, {});
  HostTensor y = evaluator.whole("y");
  EXPECT_TRUE(verify(evaluator, "y", y.view(), {.points = 16}).isCorrect());
  for (double value : {NAN, INFINITY}) {
    y.set(123 * 500 + 45, value);
    Verdict verdict = verify(evaluator, "y", y.view(), {.points = 16});
    EXPECT_TRUE(verdict.wrong == 1 && verdict.where == (runtime::Shape{123, 45}));
  }
}

TEST(Verify, SamplesCornersAndEveryTileWithinItsBudget) {
  frontend::Program program = parse("kernel f() -> (y: i64[1000, 1500]) { y[r, c] = r * c }");
  Evaluator evaluator(program, {}, {});
  Expectation sample(evaluator, "y", {.points = 4096});
  std::set<std::int64_t> points(sample.positions().begin(), sample.positions().end()), tiles;
  EXPECT_EQ(points.size(), 4096U);
  for (std::int64_t corner : {0, 1499, 999 * 1500, 1000 * 1500 - 1})
    EXPECT_TRUE(points.contains(corner));
  for (std::int64_t point : points)
    tiles.insert(point / 1500 / 128 * 100 + point % 1500 / 128);
  EXPECT_EQ(tiles.size(), 8U * 12U);

  EXPECT_EQ(Expectation(evaluator, "y", {.work = 1}).positions(),
            std::vector<std::int64_t>{1000 * 1500 - 1});
}

} // namespace
} // namespace heddle::reference
