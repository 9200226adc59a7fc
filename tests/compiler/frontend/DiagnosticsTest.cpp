#include "compiler/frontend/Frontend.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <gtest/gtest.h>

namespace heddle::frontend {
namespace {

std::string faultOf(std::string_view source) {
  try {
    parsePrograms(source, "t.hd");
  } catch (const Error &error) {
    return error.what();
  }
  return "no fault";
}

/// A `$` in the source marks where the caret belongs.
struct Case {
  std::string source;
  std::string_view message, hint;
};

void expectFault(std::string source, const Case &expected) {
  SCOPED_TRACE(expected.source.substr(0, 100));
  std::size_t mark = source.find('$');
  ASSERT_NE(mark, std::string::npos);
  std::string_view before(source.data(), mark);
  std::string place = concat("t.hd:", std::ranges::count(before, '\n') + 1, ':',
                             mark - (before.rfind('\n') + 1) + 1, ": error: ");
  std::string fault = faultOf(source.erase(mark, 1));
  EXPECT_EQ(fault.substr(0, fault.find('\n')), concat(place, expected.message));
  std::size_t hint = std::min(fault.find("\nhint: "), fault.size());
  EXPECT_NE(fault.find(expected.hint, hint), std::string::npos) << fault;
}

void expectFaultsInBody(std::initializer_list<Case> cases) {
  for (const Case &expected : cases)
    expectFault(concat("kernel f(A: f32[M, K], B: f32[K, N], ids: i32[M], on: bool[M], gain: f32)"
                       " -> (C: f32[M, N]) {\n",
                       expected.source, "\n}\n"),
                expected);
}

void expectFaultsInFile(std::initializer_list<Case> cases) {
  for (const Case &expected : cases)
    expectFault(expected.source, expected);
}

std::string repeat(std::string_view text, int count) {
  std::string all;
  while (count-- > 0)
    all += text;
  return all;
}

TEST(Diagnostics, ShowTheLineACaretAndAHint) {
  EXPECT_EQ(faultOf("\ufeff# \u52a0\r\nkernel f(x: f32[N]) -> (y: f32[N]) {\r\n"
                    "\ty[i]\u00a0= sqr(x[i])\r\n}"),
            "t.hd:3:9: error: unknown function 'sqr'\n"
            "\ty[i]\u00a0= sqr(x[i])\n"
            "\t       ^~~\n"
            "hint: did you mean 'sqrt'?");
}

TEST(Diagnostics, CutLongLinesAndHideControlCharacters) {
  std::string fault = faultOf(repeat(" ", 5000) + "\x1b\xff" + repeat(" ", 5000));
  EXPECT_LT(fault.size(), 600U);
  EXPECT_NE(fault.find("t.hd:1:5001: error: unexpected byte 0x1b\n..."), std::string::npos);
  EXPECT_EQ(fault.find_first_of("\x1b\xff"), std::string::npos);
}

TEST(Diagnostics, OfTokens) {
  expectFaultsInBody({
      {"C[m, n] = $1.0f", "'1.0f' is not a number", "suffix"},
      {"C[m, n] = $0x", "'0x' is not a number"},
      {"C[m, n] = $1__0", "'1__0' is not a number"},
      {"C[m, n] = $017", "an integer may not start with 0", "0o17"},
      {"C[m, n] = $1e999", "'1e999' is outside the range of f64"},
      {"C[m, n] = $" + repeat("9", 40), "this integer is too big"},
      {"C[m, n] = 10 $** 40", "this integer is too big", "1e40"},
      {"C[m, n] = m > 0 $&& n > 0", "'&&' is not part of the language", "'and'"},
      {"C[m, n] $+= 1", "'+=' is not part of the language", "sum[k]"},
      {"C[m, n] = 1 $\u2212 2", "'\u2212' is not part of the language", "'-'"},
      {"C[m, n] = A$.T", "unexpected character '.'"},
  });
}

TEST(Diagnostics, OfExpressions) {
  constexpr std::string_view parentheses = "'?\?' meets an operator only through parentheses";
  expectFaultsInBody({
      {"C[m, n] = A[m, n + 1] ?? 0 $* 2", parentheses},
      {"C[m, n] = 2 * A[m, n + 1] $?? 0", parentheses},
      {"C[m, n] = -A[m, n + 1] $?? 0", parentheses},
      {"C[m, n] = gain $?? 0", "'?\?' must come straight after a read"},
      {"C[m, n] = 1 + $if m then 1 else 2", "expected a value, found 'if'", "parentheses"},
      {"C[m, n] = 1 $if m else 2", "'if' cannot follow a value", "if c then a else b"},
      {"C[m, n] = if m $= 1 then 1 else 2", "expected 'then', found '='", "'=='"},
      {"C[m, n] = if m then 1 $;", "expected 'else', found ';'"},
      {"C[m, n] = (1 + 2 $;", "expected ')', found ';'"},
      {"C[m, n] = A[m]$[0]", "a read has one pair of brackets", "A[i, j]"},
      {"C[m, n] = A[m, 1$:]", "expected ',' or ']', found ':'", "slices"},
      {"C[m, n] = $summ[k](A[m, k])", "'summ' is not a reducer", "'sum'"},
      {"C[m, n] = sum[k $<= 3](k)", "expected ']', found '<='", "k < size"},
      {"C[m, n] = sum[k] $A[m, k]", "expected an operator or the next equation, found 'A'",
       "parentheses"},
      {"C[m, n] = 1 $where m > 0", "expected an operator or the next equation, found 'where'",
       "'if'"},
      {"C[m, n] = $where(m, 1, 0)", "expected a value, found 'where'", "if c then a else b"},
      {"C[m, n] = 1\nreturn $C", "expected '=', found 'C'", "assigning"},
      {"C[m, $0] = 1", "expected an index, found '0'", "only indices"},
      {"C[m, n $+ 1] = 1", "expected ',' or ']', found '+'", "only indices"},
      {"$inf = 1", "expected an equation or '}', found 'inf'", "keyword"},
  });
}

TEST(Diagnostics, OfNames) {
  expectFaultsInBody({
      {"C[m, n] = A[m, $k] * B[k, n]", "unknown name 'k'", "sum[k]"},
      {"C[m, n] = ids[m + $W]", "unknown name 'W'", "a size must stand"},
      {"C[m, n] = 1 // $done", "unknown name 'done'", "'#'"},
      {"C[m, n] = $gian", "unknown name 'gian'", "'gain'"},
      {"C[m, n] = $idx[m]", "unknown tensor 'idx'", "'ids'"},
      {"C[m, n] = $pow(m, 2)", "unknown function 'pow'", "**"},
      {"C[m, n] = $A * 2", "the tensor 'A' needs 2 subscripts"},
      {"C[m, n] = $A[m]", "'A' has 2 dimensions, but is read with 1 subscript"},
      {"C[m, n] = $A(m, 0)", "'A' is a tensor, not a function", "A[...]"},
      {"C[m, n] = $gain[0]", "'gain' is a scalar, and takes no subscripts"},
      {"C[m, n] = $exp", "'exp' is a function"},
      {"C[m, n] = $sum(m)", "'sum' needs the indices to run over", "sum[i]"},
      {"C[m, n] = $sum[m]", "'sum' needs its term in parentheses"},
      {"C[m, n] = $max(m)", "'max' takes at least 2 arguments", "max[i]"},
      {"C[m, n] = $clamp(m, 1)", "'clamp' takes 3 arguments, not 2"},
      {"C[m, n] = $relu()", "'relu' takes 1 argument, not 0"},
      {"C[m, n] = sum[$K](1)", "the index 'K' hides the size of that name"},
      {"C[m, $gain] = 1", "the index 'gain' hides the scalar of that name"},
      {"C[m, $m] = 1", "the index 'm' is listed twice"},
      {"C[m, n] = argmax[i, $j](A[i, j])", "'argmax' takes one index"},
      {"C[m, n] = softmax[$k](A[m, k])", "the index of a softmax must be in scope, and 'k' is not"},
      {"C[m, n] = softmax[n < $4](n)", "the index of a softmax already has an extent", "where"},
      {"C[m, n] = 1\n$C[m, n] = 2", "'C' already has an equation, on line 2"},
      {"$A[m, k] = 2", "'A' is an input, and cannot be assigned"},
      {"$gain = 2", "'gain' is an input, and cannot be assigned"},
      {"$M = 2", "'M' is a size, and cannot be assigned"},
      {"$C[m] = 2", "'C' has 2 dimensions, but its left side has 1"},
  });
}

TEST(Diagnostics, OfExtentsAndRanges) {
  expectFaultsInBody({
      {"C[m, n] = sum[k](A[m, k] * B[$n, k])",
       "the index 'n' has two extents: N (dimension 1 of 'C') and K (dimension 0 of 'B')"},
      {"t[k] = B[k, 0] C[m, n] = t[$n]",
       "the index 'n' has two extents: N (dimension 1 of 'C') and K (dimension 0 of 'B')"},
      {"C[m, n] = sum[$r](1)", "nothing gives the index 'r' an extent", "r < size"},
      {"t[$j] = j C[m, n] = sum[k < 4](t[k])", "nothing gives the index 'j' an extent"},
      {"C[m, $n < N - 1] = 1",
       "the index 'n' has extent N - 1, but must cover N (dimension 1 of 'C')"},
      {"C[m, n] = sum[k < $m](1)", "'m' is an index, not a size", "where k < m"},
      {"C[m, n] = sum[k < $gain](1)", "'gain' is a scalar, not a size"},
      {"C[m, n] = sum[k < $-1](1)", "the size '-1' is negative"},
      {"C[m, n] = sum[k]($A[m, k + 1] * B[k, n])",
       "this read of 'A' can be out of range: subscript 1 runs from 1 to K, and the dimension is K",
       "?? 0"},
      {"C[m, n] = if m > 0 then $ids[m - 1] else 0",
       "this read of 'ids' can be out of range: subscript 0 runs from -1 to M - 2, and the "
       "dimension is M",
       "does not guard"},
      {"C[m, n] = $B[max(ids[m], 0), n]",
       "this read of 'B' can be out of range: subscript 0 runs from 0 to 2147483647, and the "
       "dimension is K"},
      {"C[m, n] = $ids[i8(gain)]", "this read of 'ids' can be out of range: subscript 0 runs from "
                                   "-128 to 127, and the dimension is M"},
      {"C[m, n] = $ids[i32(clamp(gain, 1, 2)) - 1]",
       "this read of 'ids' can be out of range: subscript 0 runs from -1 to 1, and the dimension "
       "is M"},
  });
}

TEST(Diagnostics, OfCycles) {
  constexpr std::string_view noOrder = "the cycle through 'C' has no order in which to compute it";
  expectFaultsInBody({
      {"C[m, n] = ($C[m, n - 1] ?? 0) + (C[m, n + 1] ?? 0)", noOrder},
      {"C[m, n] = sum[k where k < n]($C[m, k])", noOrder},
      {"C[m, n] = softmax[n]($C[m, n - 1] ?? 0)", noOrder},
      {"C[m, n] = $C[m, n - K] ?? 0", noOrder},
      {"C[m, n] = t[m, n] t[m, n] = u[m, n] u[m, n] = $C[m, n]",
       "the cycle through 'C', 't' and 'u' reads the very point it defines"},
      {"C[m, n] = t t = $t + 1", "the cycle through 't' reads the very point it defines"},
      {"C[m, n] = $t[n] t[n] = C[0, n - 1] ?? 0",
       "the cycle through 'C' and 't' has no order in which to compute it"},
  });
}

TEST(Diagnostics, OfTypes) {
  expectFaultsInBody({
      {"C[m, n] = A[m $/ 2, 0]", "a subscript of 'A' is floating point", "'//'"},
      {"C[m, n] = gain $^ 2", "'^' needs integers, not floating point", "'**'"},
      {"C[m, n] = $popcount(1.5)", "'popcount' needs integers, not floating point"},
      {"C[m, n] = $~on[m]", "'~' does not apply to bool", "'not'"},
      {"C[m, n] = $~true", "'~' does not apply to bool"},
      {"C[m, n] = ids[m] & $0xffffffff", "4294967295 is too big for i32", "i64("},
      {"C[m, n] = ids[m] + (if m then 1 else 1 $<< 40)", "1099511627776 is too big for i32"},
      {"C[m, n] = m * 2 $** 64", "18446744073709551616 is too big for i64"},
      {"C[m, n] = $u4(m)", "'u4' is only for input tensors", "'u8'"},
  });
}

TEST(Diagnostics, OfDeclarations) {
  const std::string rest = " -> (y: f32) { y = 1 }", valid = "kernel f()" + rest;
  expectFaultsInFile({
      {"$", "the file has no kernel"},
      {"$kernal f", "expected 'kernel' or 'def', found 'kernal'", "'kernel'"},
      {"kernel f() -> (y: f32) { y = 1$\n\n", "expected '}', found the end of the file"},
      {"kernel f() -> ($) {}", "a kernel needs at least one output"},
      {valid + "\nkernel $f()" + rest, "there is already a kernel named 'f', on line 1"},
      {"kernel f(x: $float32[N])" + rest, "unknown type 'float32'", "'f32'"},
      {"kernel f(x: f32, $x: f32[N])" + rest, "there are two parameters named 'x'"},
      {"kernel f(x: $i4)" + rest, "'i4' is only for input tensors"},
      {"kernel f(x: f32[N] $= 1)" + rest, "only a scalar input can have a default"},
      {"kernel f(x: u8 = -$1)" + rest, "the default -1 is not a value of u8"},
      {"kernel f(x: i32 = $1.5)" + rest, "the default 1.5 is not a value of i32"},
      {"kernel f(x: f32[N $/ 2])" + rest, "'/' cannot be part of a size", "'//'"},
      {"kernel f(x: f32[$n], n: i32)" + rest, "'n' is a scalar, not a size"},
      {"kernel f() -> (y: f16[N] $sparse) {}", "only an input tensor can be 'sparse'"},
      {"kernel f() -> ($Y: f32) { y = 1 }", "the output 'Y' has no equation", "'y'"},
      {"kernel f() -> (y: i32) { $y = 1.5 }", "'y' is i32, but its right side is floating point",
       "i32(...)"},
      {"def $exp(v) = v " + valid, "a def cannot replace the built-in 'exp'"},
      {"def $f16(v) = v " + valid, "a def cannot replace the type 'f16'"},
      {"def g(v) = v def $g(v) = v " + valid, "'g' is already defined on line 1"},
      {"def g(v, $v) = v " + valid, "there are two parameters named 'v'"},
      {"def g(v) = v * $N " + valid, "unknown name 'N'", "only its parameters"},
      {"def g(v) = $v[0] " + valid, "a def cannot read the tensor 'v'"},
      {"def g(v) = h(v) def h(v) = $g(v) " + valid, "'g' calls itself through 'h'"},
  });
}

TEST(Diagnostics, OfLimits) {
  constexpr std::string_view nesting = "this is nested past the limit of 256 levels";
  std::string indices, equations, doubling, idle = "def g0(v) = v\n";
  for (int i = 0; i < 14; ++i)
    indices += concat('i', i, " < 2, ");
  for (int i = 0; i < 1024; ++i)
    equations += concat('t', i, " = 1\n");
  for (int i = 1; i < 60; ++i)
    doubling += concat("def g", i, "(v) = g", i - 1, "(g", i - 1, "(v))\n");
  const std::string call = "kernel f(x: f32) -> (y: f32) { $y = g59(x) }";

  expectFaultsInBody({
      {"C[m, n] = " + repeat("(", 257) + '$' + repeat("(", 5000), nesting},
      {"C[m, n] = " + repeat("-", 256) + '$' + repeat("-", 5000), nesting},
      {"C[m, n] = " + repeat("2**", 257) + '$' + repeat("2**", 5000), nesting},
      {"C[m, n] = sum[" + indices + "$k < 2](1)", "too many indices are in scope; the limit is 16"},
      {"t[a, b, c, d, e, f, g, h, $i] = 1", "too many dimensions; the limit is 8"},
      {equations + "$C[m, n] = 1", "too many equations; the limit is 1024"},
      {"C[m, n] = sum[k < $2147483648](1)",
       "the size '2147483648' is too large; the limit is 2^31 - 1"},
  });
  expectFaultsInFile({
      {'$' + repeat("#", (1 << 20) + 1), "the file has 1048577 bytes; the limit is 1 MiB"},
      {"def g0(v) = v + v\n" + doubling + call,
       "this equation has too many operations once its defs are expanded; the limit is 100000"},
      {idle + doubling + call, "the file is too large once its defs are expanded; the limit is "
                               "4000000 names, numbers and operations"},
  });
}

} // namespace
} // namespace heddle::frontend
