#include "compiler/frontend/Frontend.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <gtest/gtest.h>

namespace heddle::frontend {
namespace {

/// A node as text, with the type of everything that has a choice of one.
class Spelling {
public:
  explicit Spelling(const Program &program) : program(program) {}

  std::string of(NodeId id) const {
    const Node &node = program.nodes[id];
    return std::visit([&](const auto &what) { return of(what, nameOf(node.type)); }, node.what);
  }

private:
  using Type = std::string_view;

  std::string list(const std::vector<NodeId> &ids) const {
    std::string text;
    for (NodeId id : ids)
      text += (text.empty() ? "" : ", ") + of(id);
    return text;
  }
  std::string option(std::string_view mark, std::optional<NodeId> id) const {
    return id ? concat(mark, of(*id)) : "";
  }

  std::string of(const Constant &c, Type type) const {
    return std::visit([&](auto value) { return concat(value, ':', type); }, c.value);
  }
  std::string of(const Size &size, Type) const { return concat('{', size.value, '}'); }
  std::string of(const Scalar &s, Type) const {
    return program.signature.parameters[s.parameter].name;
  }
  std::string of(const IndexValue &v, Type) const { return program.indices[v.index].name; }
  std::string of(const Read &read, Type) const {
    return concat(program.tensors[read.tensor].name, '[', list(read.subscripts), ']',
                  option(" or ", read.fallback));
  }
  std::string of(const Cast &cast, Type type) const {
    return concat(type, '(', of(cast.operand), ')');
  }
  std::string of(const Apply &apply, Type) const {
    constexpr std::string_view names[] = {
        "add",   "sub",  "mul",   "div",  "fdiv",      "mod",   "pow", "neg",  "abs",
        "min",   "max",  "and",   "or",   "xor",       "not",   "shl", "shr",  "popc",
        "eq",    "ne",   "lt",    "le",   "nan",       "if",    "exp", "exp2", "expm1",
        "log",   "log2", "log1p", "sqrt", "rsqrt",     "sin",   "cos", "tanh", "erf",
        "floor", "ceil", "round", "bits", "from_bits", "random"};
    return concat(names[int(apply.function)], '(', list(apply.operands), ')');
  }
  std::string of(const Reduce &reduce, Type) const {
    constexpr std::string_view names[] = {"sum", "prod", "mean",   "logsumexp",
                                          "max", "min",  "argmax", "argmin"};
    std::string indices;
    for (IndexId index : reduce.indices)
      indices += concat(indices.empty() ? "" : ", ", program.indices[index].name, " < ",
                        program.indices[index].extent);
    return concat(names[int(reduce.reducer)], '[', indices, option(" where ", reduce.where), "](",
                  of(reduce.term), ')');
  }
  std::string of(const Softmax &softmax, Type) const {
    return concat("softmax[", program.indices[softmax.index].name, option(" where ", softmax.where),
                  "](", of(softmax.term), ')');
  }
  std::string of(const Rank &rank, Type) const {
    return concat("rank[", program.indices[rank.index].name, option(" where ", rank.where), "](",
                  of(rank.term), ')');
  }

  const Program &program;
};

Program parse(std::string_view source) { return parseProgram(source, "t.hd", ""); }

const Tensor &tensorNamed(const Program &program, std::string_view name) {
  return *std::ranges::find(program.tensors, name, &Tensor::name);
}

constexpr std::string_view header =
    "def twice(v) = v + v\n"
    "def series(v) = sum[k < 3](v * k)\n"
    "kernel f(x: f32[N], d: f64[N], h: bf16[N], n: i32[N], l: i64[N], u: u8[N], w: u4[N], "
    "p: b1[N], m: bool[N], s: i32) -> (y: f64[N]) {\n y[i] = t[i]\n t[i] = ";

TEST(Frontend, WritesOutTypesAndConversions) {
  const struct {
    std::string_view source, type, nodes;
  } cases[] = {
      {"h[i]", "bf16", "h[i]"},
      {"w[i]", "u8", "u8(w[i])"},
      {"bits(h[i])", "i32", "bits(f32(h[i]))"},
      {"from_bits(u[i])", "f32", "from_bits(i32(u[i]))"},
      {"random(s, i)", "f32", "random(i64(s), i)"},
      {"rank[i](h[i])", "i32", "rank[i](f32(h[i]))"},
      {"logsumexp[j](n[j])", "f32", "logsumexp[j < N](f32(n[j]))"},
      {"h[i] * h[i]", "f32", "mul(f32(h[i]), f32(h[i]))"},
      {"u[i] + m[i]", "i32", "add(i32(u[i]), i32(m[i]))"},
      {"l[i] * x[i]", "f32", "mul(f32(l[i]), x[i])"},
      {"n[i] / 2", "f32", "div(f32(n[i]), 2:f32)"},
      {"d[i] * (1 / 4)", "f64", "mul(d[i], 0.25:f64)"},
      {"d[i] * (i / N)", "f64", "mul(d[i], div(f64(i), f64({N})))"},
      {"n[i] + i", "i32", "add(n[i], i32(i))"},
      {"n[i] + (i + 1)", "i32", "add(n[i], i32(shr(shl(add(i, 1:i64), 32:i64), 32:i64)))"},
      {"n[i] < 2 * i", "bool", "lt(i64(n[i]), mul(2:i64, i))"},
      {"n[i] < 5000000000", "bool", "lt(i64(n[i]), 5000000000:i64)"},
      {"min(n[i], 2 * i)", "i32", "i32(min(i64(n[i]), mul(2:i64, i)))"},
      {"x[i] / sqrt(2 * N - N)", "f32", "div(x[i], sqrt(f32({N})))"},
      {"x[i] * 10 ** 20", "f32", "mul(x[i], 1e+20:f32)"},
      {"2 ** -i", "f32", "pow(2:f32, f32(neg(i)))"},
      {"2 ** (-2 * s)", "f32", "pow(2:f32, f32(mul(-2:i32, s)))"},
      {"x[i] * 2 ** (i - 3)", "f32", "mul(x[i], pow(2:f32, f32(sub(i, 3:i64))))"},
      {"x[i] * i ** 2", "f32", "mul(x[i], f32(mul(i, i)))"},
      {"n[i] * 2 ** i", "i32", "mul(n[i], i32(shr(shl(pow(2:i64, i), 32:i64), 32:i64)))"},
      {"i", "i64", "i"},
      {"i * .5", "f32", "mul(f32(i), 0.5:f32)"},
      {"i < 3", "bool", "lt(i, 3:i64)"},
      {"0xff + 0b11 + 0o7 + 1_000", "i64", "1265:i64"},
      {"-2 ** 2 + 7 // -2 + 2 ** 3 ** 2 + (1 | 6 ^ 3 & 2 << 1)", "i64", "511:i64"},
      {"n[i] + -2147483648", "i32", "add(n[i], -2147483648:i32)"},
      {"u8(256)", "u8", "255:u8"},
      {"f32(x[i])", "f32", "x[i]"},
      {"floor(n[i])", "i32", "n[i]"},
      {"n[i] + (if m[i] then 1 else 2)", "i32", "add(n[i], if(m[i], 1:i32, 2:i32))"},
      {"if n[i] then h[i] else 0", "bf16", "if(ne(n[i], 0:i32), h[i], 0:bf16)"},
      {"h[i + 1] ?? -inf", "bf16", "h[add(i, 1:i64)] or -inf:bf16"},
      {"h[i] ?? 0.1", "f32", "h[i] or 0.1:f32"},
      {"u[i] ?? -1", "i32", "u[i] or -1:i32"},
      {"n[i] ?? (i + 1)", "i32", "n[i] or i32(add(i, 1:i64))"},
      {"x[n[i] * s] ?? 0", "f32", "x[mul(i64(n[i]), i64(s))] or 0:f32"},
      {"0 <= x[i] < 1", "bool", "and(le(0:f32, x[i]), lt(x[i], 1:f32))"},
      {"not x[i] > 1 or m[i]", "bool", "or(not(lt(1:f32, x[i])), m[i])"},
      {"clamp(x[i], -1, 2)", "f32", "min(max(x[i], -1:f32), 2:f32)"},
      {"max(n[i], x[i], d[i])", "f64", "max(max(f64(n[i]), f64(x[i])), d[i])"},
      {"-x[i] ** 3", "f32", "neg(mul(mul(x[i], x[i]), x[i]))"},
      {"n[i] ** -1", "f32", "div(1:f32, f32(n[i]))"},
      {"relu(h[i])", "f32", "max(f32(h[i]), 0:f32)"},
      {"sum[k](p[k] & p[k])", "i32", "sum[k < N](i32(and(bool(p[k]), bool(p[k]))))"},
      {"sum[k where n[k] == i](1)", "i64", "sum[k < N where eq(n[k], i32(i))](1:i64)"},
      {"mean[k](u[k])", "f32", "mean[k < N](f32(u[k]))"},
      {"argmax[i](h[i])", "i32", "argmax[i < N](f32(h[i]))"},
      {"series(x[i])", "f32", "sum[k < 3](mul(x[i], f32(k)))"},
      {"softmax[i where m[i]](n[i])", "f32", "softmax[i where m[i]](f32(n[i]))"},
      {"(t[i - 1] ?? 0) + 1", "i32", "add(t[sub(i, 1:i64)] or 0:i32, 1:i32)"},
      {"(t[i - 1] ?? 0) + 5000000000", "i64", "add(t[sub(i, 1:i64)] or 0:i64, 5000000000:i64)"},
      {"(t[i - 1] ?? 0) + d[i]", "f64", "add(t[sub(i, 1:i64)] or 0:f64, d[i])"},
      {"t[i - 1] ?? h[i]", "bf16", "t[sub(i, 1:i64)] or h[i]"},
  };
  for (const auto &[source, type, nodes] : cases) {
    SCOPED_TRACE(source);
    Program program = parse(concat(header, source, '}'));
    EXPECT_EQ(nameOf(tensorNamed(program, "t").type), type);
    EXPECT_EQ(Spelling(program).of(program.stages[0].equations[0].value), nodes);
  }
}

TEST(Frontend, SharesTheArgumentOfADef) {
  Program program = parse(concat(header, "twice(exp(x[i]))}"));
  const auto &sum = std::get<Apply>(program.nodes[program.stages[0].equations[0].value].what);
  EXPECT_EQ(sum.operands[0], sum.operands[1]);
}

/// Such as "a | b c: +1 -0": stages in order, each with its equations and its sweeps.
std::string spellStages(const Program &program) {
  std::string text;
  for (const Stage &stage : program.stages) {
    text += text.empty() ? "" : " |";
    for (const Equation &equation : stage.equations)
      text += " " + program.tensors[equation.tensor].name;
    for (const Sweep &sweep : stage.sweeps)
      text += concat(' ', sweep.isDescending ? '-' : '+', sweep.dimension);
  }
  return text.substr(1);
}

TEST(Frontend, OrdersStagesAndSweeps) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"y[i, j] = b[i] b[i] = a * 2 unused[i] = x[i, 0] a = x[0, 0] ?? 0", "a | b | y"},
      {"y[i, j] = y[i, j + 1] ?? x[i, j]", "y -1"},
      {"y[i, j] = (y[i + 1, j - 1] ?? 0) + (y[i - 1, j - 2] ?? 0) + (y[i + 1, j] ?? 0)", "y +1 -0"},
      {"y[i, j] = max[k](y[-1 + i, k] ?? x[j, k])", "y +0"},
      {"y[i, j] = softmax[j](y[i - 1, j] ?? x[i, j])", "y +0"},
      {"y[i, j] = e[i, j] + (y[i - 1, j] ?? 0) e[i, j] = y[i, j - 1] ?? 0", "e y +0 +1"},
  };
  for (auto [body, stages] : cases) {
    Program program = parse(concat("kernel f(x: f32[N, N]) -> (y: f32[N, N]) {", body, '}'));
    EXPECT_EQ(spellStages(program), stages) << body;
    EXPECT_EQ(std::ranges::count(program.tensors, "unused", &Tensor::name), 0);
  }
}

TEST(Frontend, LetsExtentsFlowBothWays) {
  Program program = parse("kernel f(x: f32[N], B: f32[B, 2 * (K + 1)]) -> (y: f32[2 + K + K]) {"
                          "  ramp[j] = j  mean[i < W] = x[0]"
                          "  y[j] = ramp[j] * sum[b](B[b, j]) + mean[i](mean[i]) }");
  EXPECT_EQ(tensorNamed(program, "ramp").shape, std::vector{2 * plan::Expr::variable("K") + 2});
  EXPECT_EQ(tensorNamed(program, "mean").shape, std::vector{plan::Expr::variable("W")});
  EXPECT_EQ(program.signature.sizes, (std::vector<std::string>{"N", "B", "K", "W"}));
}

TEST(Frontend, RequiresReadsInRangeOfEachCall) {
  const struct {
    std::string_view subscript;
    std::int64_t m, s, leastN;
  } cases[] = {
      {"0", 5, 0, 1},
      {"0", 0, 0, 0},
      {"2 * i + 1", 5, 0, 10},
      {"M - 1 - i", 5, 0, 5},
      {"i + s", 5, 3, 8},
      {"i + s", 5, -1, -1},
      {"i * s", 5, 3, 13},
      {"(i - 4) * s", 5, -3, 13},
      {"i // s", 9, 2, 5},
      {"i // s", 9, 0, 1},
      {"100 // (i + 1)", 9, 0, 101},
      {"(i - 1) % M", 5, 0, 5},
      {"i % s", 5, 100, 5},
      {"i % s", 5, -3, -1},
      {"abs(i - 7)", 5, 0, 8},
      {"i ^ 1", 5, 0, 6},
      {"i ^ (1 << s)", 16, 3, 16},
      {"i >> s", 17, 2, 5},
      {"i << s", 3, 4, 33},
      {"i << s", 3, 63, -1},
      {"i ** 2", 5, 0, 17},
      {"2 ** i", 5, 0, 17},
      {"u[i]", 5, 0, 256},
      {"u[i] >> 4", 5, 0, 16},
      {"u[i + 1] ?? 299", 5, 0, 300},
      {"l[i] & 63", 5, 0, 64},
      {"l[i] * l[i] % 7", 5, 0, 7},
      {"clamp(l[i] + i, 0, N - 1)", 5, 0, 1},
      {"min(i * 4611686018427387904, 9)", 2, 0, 10},
      {"min(i * 4611686018427387904, 9)", 3, 0, -1},
      {"if u[i] > 0 then i else 7", 5, 0, 8},
      {"u[i] > 0", 5, 0, 2},
      {"argmax[k](u[k])", 5, 0, 5},
      {"u8(r)", 5, 0, 256},
      {"i32(clamp(r, 0, N - 1))", 5, 0, 1},
      {"min(i32(i * M / 3), 9)", 5, 0, 10},
  };
  for (const auto &[subscript, m, s, leastN] : cases) {
    SCOPED_TRACE(subscript);
    Program program = parse(concat("kernel f(x: f32[N], u: u8[M], l: i64[M], s: i32, r: f32) -> "
                                   "(y: f32[M]) { y[i] = x[",
                                   subscript, "] }"));
    auto accepts = [&](std::int64_t n) {
      return std::ranges::all_of(program.signature.requirements, [&](const auto &requirement) {
        return requirement.holds.evaluate({{"N", n}, {"M", m}, {"s", s}}) != 0;
      });
    };
    EXPECT_EQ(accepts(leastN < 0 ? 1000 : leastN), leastN >= 0);
    EXPECT_FALSE(accepts(leastN - 1));
  }
}

TEST(Frontend, TakesProgramsAtTheLimits) {
  std::string chain = "x[i]", sizes = "N", defs = "def g0(v) = v\n", equations = "t0[i] = x[i]\n";
  for (int i = 0; i < 100'000; ++i)
    chain += "+x[i]";
  for (int i = 0; i < 5'000; ++i)
    sizes += "//3+N";
  for (int i = 1; i < 5'000; ++i)
    defs += concat("def g", i, "(v) = g", i - 1, "(v)\n");
  for (int i = 1; i < 1023; ++i)
    equations.insert(0, concat('t', i, "[i] = t", i - 1, "[i]\n"));
  auto kernel = [](const auto &...body) {
    return concat("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = ", body..., '}');
  };
  EXPECT_EQ(parse(kernel(chain)).nodes.size(), 300'002U);
  EXPECT_EQ(parse(kernel(std::string(255, '('), "x[i]", std::string(255, ')'))).nodes.size(), 2U);
  EXPECT_EQ(parse(kernel("x[(", sizes, ") % N]")).stages.size(), 1U);
  EXPECT_EQ(parse(defs + kernel("g4999(x[i])")).nodes.size(), 2U);
  EXPECT_EQ(parse(kernel("t1022[i]\n", equations)).stages.size(), 1024U);
}

TEST(Frontend, NormalFormIgnoresOnlyLayout) {
  auto formOf = [](std::string_view body) {
    return normalForm(parse(concat("kernel f(x: f32[N]) -> (y: f32[N]) {", body, '}')));
  };
  std::string form = formOf("y[i]=x[i]*0.1+x[0]");
  EXPECT_EQ(formOf("\r\n\t# a comment\n y[i,] = (x[i]\u00a0* 1e-1) + x[0];\n"), form);
  for (std::string_view other : {"y[i]=x[i]*0.10000001+x[0]", "y[i]=x[i]*0.1-x[0]",
                                 "y[i]=x[i]*0.1+x[1]", "y[i]=x[i]*0.1+(x[0]??0)"})
    EXPECT_NE(formOf(other), form) << other;
}

TEST(Frontend, OnlyTheExactFormTellsWrappingFromSaturating) {
  auto with = [](std::string_view addend) {
    return parse(concat("kernel f(n: i32[N]) -> (y: i32[N]) { y[i] = n[i] + ", addend, '}'));
  };
  Program wraps = with("3 * i"), saturates = with("i32(3 * i)");
  EXPECT_EQ(normalForm(wraps), exactForm(saturates));
  EXPECT_NE(exactForm(wraps), exactForm(saturates));
}

TEST(Frontend, RelaxesOnlyDivisionsWhoseLastBitsAreLost) {
  auto isRelaxed = [](std::string_view body) {
    return std::ranges::any_of(parse(concat(header, body, '}')).nodes, &Node::isRelaxed);
  };
  for (std::string_view body :
       {"bf16(x[i] / 3 + 1)", "e4m3(q[i]) q[i] = x[i] / 3", "sum[k](x[k] / 3)", "tanh(x[i] / 3)",
        "rsqrt(mean[k](x[k]))", "f16(max[k](x[k] / 3))", "softmax[i](x[i] / 3) > 0.5",
        "i32(exp(x[i] / 3))"})
    EXPECT_TRUE(isRelaxed(body)) << body;
  for (std::string_view body :
       {"x[i] / 3", "x[i] / 3 + 1", "mean[k](x[k])", "tf32(x[i] / 3)", "bf16(d[i] / 3)",
        "max[k](x[k] / 3)", "bf16(floor(x[i] / 3))", "bf16(x[i] / 3 % 2)", "u8(f16(x[i] / 3))",
        "round(sum[k](x[k] / 3))", "ceil(log2(x[i] / 3))", "sum[k where x[k] / 3 < 1](h[k])",
        "argmax[k](bf16(x[k] / 3))", "bf16(x[i32(x[i] / 3)] ?? 0)", "x[i + 1] ?? (x[i] / 3)",
        "bf16(q[i]) + q[i] q[i] = x[i] / 3", "exp(x[i] / 3) + max[k](x[k] / 3)",
        "bf16(a[i]) a[i] = bf16((x[i] + b[i]) / 3) b[i] = floor(a[i - 1] ?? 0)"})
    EXPECT_FALSE(isRelaxed(body)) << body;
}

TEST(Frontend, ReadsSignaturesAndPicksKernels) {
  std::string source = "\ufeffdef relu(v) = 7\n"
                       "kernel a(kernel: f16[K, K] sparse, e: f32 = -.5, n: u8 = 0xff,) -> (y: i8)"
                       "{ y = relu(e) }\n"
                       "kernel b() -> (z: i32[4]) { z[i] = i }";
  Program a = parseProgram(source, "t.hd", "a");
  EXPECT_TRUE(a.signature.parameters[0].isSparse);
  EXPECT_EQ(a.signature.parameters[1].defaultValue, Number(-0.5));
  EXPECT_EQ(a.signature.parameters[2].defaultValue, Number(std::int64_t{255}));
  EXPECT_EQ(Spelling(a).of(a.stages[0].equations[0].value), "7:i8");
  EXPECT_EQ(parseProgram(source, "t.hd", "b").signature.name, "b");
  EXPECT_THROW(parseProgram(source, "t.hd", ""), Error);
  EXPECT_THROW(parseProgram(source, "t.hd", "c"), Error);
}

} // namespace
} // namespace heddle::frontend
