// The matrix instructions. The test lays matrices out as the PTX ISA draws them, and compares the
// result with a plain product. All values are small integers, so every sum is exact.

#include "tests/runtime/emulator/Rig.h"

#include <bit>
#include <numeric>
#include <random>

namespace heddle::test {
namespace {

HEDDLE_ON_EACH_DEVICE(Matrix);

struct Element {
  std::string_view name;
  int bits;
  int exponentBits = 0; ///< 0 for an integer.

  bool isSigned() const { return name[0] != 'u' && bits > 1; }
  uint64_t encode(int value) const {
    if (!exponentBits || value == 0)
      return bits == 64 ? 0 : value & ((1ULL << bits) - 1);
    uint64_t magnitude = std::abs(value);
    int exponent = std::bit_width(magnitude) - 1, fractionBits = bits - 1 - exponentBits;
    uint64_t field = exponent + (1ULL << (exponentBits - 1)) - 1;
    return uint64_t{value < 0} << (bits - 1) | field << fractionBits |
           (magnitude - (1ULL << exponent)) << (fractionBits - exponent);
  }
};

constexpr Element f16{"f16", 16, 5}, bf16{"bf16", 16, 8}, tf32{"tf32", 32, 8}, f32{"f32", 32, 8},
    f64{"f64", 64, 11}, e4m3{"e4m3", 8, 4}, e5m2{"e5m2", 8, 5}, s32{"s32", 32}, s8{"s8", 8},
    u8{"u8", 8}, s4{"s4", 4}, u4{"u4", 4}, b1{"b1", 1};

void deposit(Words &words, size_t bit, uint64_t value) {
  words[bit / 32] |= value << bit % 32;
  if (value >> 32)
    words[bit / 32 + 1] = value >> 32;
}

/// The operands of D = A B + C, and each thread's registers.
struct Product {
  int m, n, k;
  Element result, left, right;
  int selector = -1; ///< For a sparse A.

  /// Where the operands start among a thread's words, which are `%r0` and up.
  static constexpr int aWord = 0, bWord = 16, metadataWord = 24, cWord = 26, wordCount = 64;

  bool isSparse() const { return selector >= 0; }
  int storedK() const { return isSparse() ? k / 2 : k; }
  unsigned threads() const { return m == 64 ? 128 : 32; }
  int wordsOf(int elements, const Element &type) const {
    return elements * type.bits / 32 / static_cast<int>(threads());
  }
  int resultWords() const { return wordsOf(m * n, result); }
  std::string shape() const { return concat(".m", m, "n", n, "k", k); }
  std::string types() const { return concat(".", result.name, ".", left.name, ".", right.name); }
  std::string suffix() const { return left.bits == 1 ? ".and.popc" : ""; }

  /// Draws the operands, fills `in` with their fragments, and `expected` with those of D.
  void draw() {
    std::minstd_rand random(m * n + k); // NOLINT(bugprone-random-generator-seed)
    auto drawAll = [&](int count, const Element &type) {
      std::vector<int> values(count);
      for (int &value : values)
        value = static_cast<int>(random() % (type.bits == 1 ? 2 : 7)) - 3 * type.isSigned();
      return values;
    };
    a = drawAll(m * storedK(), left);
    b = drawAll(n * k, right);
    std::vector<int> c = drawAll(m * n, result);
    in.assign(size_t{threads()} * wordCount, 0);
    expected.assign(size_t{threads()} * resultWords(), 0);
    for (int row = 0; row < m; ++row) {
      std::vector<int> columns = isSparse() ? drawColumns(row, random) : std::vector<int>(k);
      if (!isSparse())
        std::iota(columns.begin(), columns.end(), 0);
      for (int i = 0; i < storedK(); ++i)
        placeAlongK(aWord, threadOf(row), left, i, 2, row / 8 % 2, a[row * storedK() + i]);
      for (int column = 0; column < n; ++column) {
        int sum = c[row * n + column];
        size_t thread = threadOf(row) + column / 2 % 4;
        size_t bit = (column / 8 * 4 + row / 8 % 2 * 2 + column % 2) * result.bits;
        deposit(in, (thread * wordCount + cWord) * 32 + bit, result.encode(sum));
        for (int i = 0; i < storedK(); ++i)
          sum += a[row * storedK() + i] * b[column * k + columns[i]];
        deposit(expected, thread * resultWords() * 32 + bit, result.encode(sum));
      }
    }
    for (int i = 0; i < n * k && m < 64; ++i)
      placeAlongK(bWord, i / k * 4, right, i % k, 1, 0, b[i]);
  }

  std::vector<int> a, b; ///< By row and by column.
  Words in, expected;

private:
  static int threadOf(int row) { return row / 16 * 32 + row % 8 * 4; }

  /// Four threads take turns at a register's worth of elements along K.
  void placeAlongK(int word, int thread, const Element &type, int at, int registerStep,
                   int firstRegister, int value) {
    int width = std::max(type.bits, 32), piece = at * type.bits / width;
    deposit(in,
            ((thread + piece % 4) * wordCount + word) * 32 +
                (piece / 4 * registerStep + firstRegister) * width + at * type.bits % width,
            type.encode(value));
  }

  std::vector<int> drawColumns(int row, std::minstd_rand &random) {
    constexpr int pairs[][2] = {{0, 1}, {2, 3}, {0, 2}, {0, 3}, {1, 2}, {1, 3}};
    std::vector<int> columns;
    int runs = left.bits == 32 ? k / 2 : k / 4, isLower = row / 8 % 2;
    for (int run = 0; run < runs; ++run) {
      auto [first, second] = pairs[random() % (left.bits == 32 ? 2 : 6)];
      if (left.bits == 32)
        columns.push_back(2 * run + first / 2);
      else
        columns.insert(columns.end(), {4 * run + first, 4 * run + second});
      int lane = left.bits == 8 ? run / 8 * 2 + isLower : run / 4;
      int nibble = left.bits == 8 ? run % 8 : isLower * 4 + run % 4;
      in[(threadOf(row) + selector * runs / 4 + lane) * wordCount + metadataWord] |=
          (first | second << 2) << 4 * nibble;
    }
    return columns;
  }
};

/// Packs pairs of words into `%d` registers for the operands of 64 bits.
std::string operand(std::string &before, const Element &type, int word, int count) {
  for (int i = word; i < word + count && type.bits == 64; i += 2)
    before += concat("mov.b64 %d", i / 2 + 1, ", ", list("%r", i, 2), ";\n");
  return type.bits == 64 ? list("%d", word / 2 + 1, count / 2) : list("%r", word, count);
}

std::string metadata(const Product &p) {
  return p.isSparse() ? concat(", %r", Product::metadataWord, ", ", p.selector) : "";
}

std::string moveResults(const Product &p) {
  std::string text;
  for (int i = 0; i < p.resultWords(); i += p.result.bits == 64 ? 2 : 1)
    text += p.result.bits == 64 ? concat("mov.b64 ", list("%r", 64 + i, 2), ", %d",
                                         (Product::cWord + i) / 2 + 1, ";\n")
                                : concat("mov.b32 %r", 64 + i, ", %r", Product::cWord + i, ";\n");
  return text;
}

TEST_P(Matrix, WarpProducts) {
  Product cases[] = {{16, 8, 16, f32, f16, f16},      {16, 8, 16, f16, f16, f16},
                     {16, 8, 8, f32, bf16, bf16},     {16, 8, 16, f32, bf16, bf16},
                     {16, 8, 4, f32, tf32, tf32},     {16, 8, 8, f32, tf32, tf32},
                     {8, 8, 4, f64, f64, f64},        {16, 8, 8, f64, f64, f64},
                     {16, 8, 16, f64, f64, f64},      {8, 8, 16, s32, s8, s8},
                     {16, 8, 32, s32, s8, u8},        {16, 8, 64, s32, u4, s4},
                     {16, 8, 32, f32, e4m3, e5m2},    {16, 8, 256, s32, b1, b1},
                     {16, 8, 16, f32, f16, f16, 3},   {16, 8, 32, f32, bf16, bf16, 1},
                     {16, 8, 16, f32, tf32, tf32, 0}, {16, 8, 32, s32, s8, s8, 1},
                     {16, 8, 64, s32, s8, s8, 0}};
  for (Product &p : cases) {
    p.draw();
    std::string opcode = concat("mma", p.isSparse() ? ".sp::ordered_metadata" : "", ".sync.aligned",
                                p.shape(), ".row.col", p.types(), ".", p.result.name, p.suffix());
    std::string body,
        a = operand(body, p.left, Product::aWord, p.wordsOf(p.m * p.storedK(), p.left));
    std::string b = operand(body, p.right, Product::bWord, p.wordsOf(p.n * p.k, p.right));
    std::string c = operand(body, p.result, Product::cWord, p.resultWords());
    body += concat(opcode, " ", c, ", ", a, ", ", b, ", ", c, metadata(p), ";\n", moveResults(p));
    EXPECT_EQ(runOnRegisters(body, 32, p.in, p.resultWords()), p.expected) << opcode;
  }
}

/// How an operand lies in shared memory: a swizzle's span in bytes, or 16 for none.
struct Layout {
  int span;
  bool isKMajor = true;
};

/// Writes a matrix at `start` in the canonical layout, and returns its descriptor less the address.
/// The offsets between atoms are unequal and sparse, so that to confuse the two is to fail.
uint64_t layOut(Words &image, int start, const Layout &layout, const Element &type, int depth,
                const std::vector<int> &values) {
  constexpr int alongK = 1024, alongRows = 4096;
  for (int i = 0; i < static_cast<int>(values.size()); ++i) {
    int row = i / depth, k = i % depth;
    int line = layout.isKMajor ? row : k, bit = (layout.isKMajor ? k : row) * type.bits;
    int atom = bit / 8 / layout.span;
    int byte = start + line % 8 * layout.span + bit / 8 % layout.span +
               (layout.isKMajor ? line / 8 * alongRows + atom * alongK
                                : line / 8 * alongK + atom * alongRows);
    byte ^= byte / 128 % (layout.span / 16) * 16;
    deposit(image, byte * 8 + bit % 8, type.encode(values[i]));
  }
  bool leadsAlongK = layout.isKMajor || layout.span == 16;
  uint64_t mode = layout.span == 16 ? 0 : 8 - std::countr_zero(static_cast<unsigned>(layout.span));
  return mode << 62 | static_cast<uint64_t>(leadsAlongK ? alongRows : alongK) / 16 << 32 |
         (leadsAlongK ? alongK : alongRows) / 16 << 16;
}

TEST_P(Matrix, WarpgroupProducts) {
  struct Case {
    Product product;
    std::optional<Layout> a; ///< None for registers.
    Layout b;
  };
  std::vector<Case> cases = {{{64, 24, 16, f16, f16, f16}, {}, {128}},
                             {{64, 16, 8, f32, tf32, tf32}, Layout{128}, {64}},
                             {{64, 16, 8, f32, tf32, tf32}, {}, {16}},
                             {{64, 16, 32, f32, e4m3, e5m2}, Layout{64}, {128}},
                             {{64, 48, 32, s32, s8, u8}, {}, {32}},
                             {{64, 8, 256, s32, b1, b1}, Layout{128}, {128}},
                             {{64, 16, 32, f32, bf16, bf16, 0}, Layout{64}, {128}},
                             {{64, 64, 32, f32, f16, f16, 1}, {}, {128, false}},
                             {{64, 16, 16, f32, tf32, tf32, 0}, Layout{32}, {64}},
                             {{64, 16, 64, s32, s8, s8, 0}, {}, {16}},
                             {{64, 16, 64, f32, e4m3, e4m3, 0}, Layout{128}, {128}}};
  for (int span : {16, 32, 64, 128})
    for (bool isKMajor : {true, false})
      cases.push_back({{64, 64, 16, f32, bf16, bf16}, Layout{span, isKMajor}, {span, !isKMajor}});
  for (auto &[p, aLayout, bLayout] : cases) {
    p.draw();
    constexpr int half = 32768;
    Words image(2 * half / 4);
    std::string opcode = concat("wgmma.mma_async", p.isSparse() ? ".sp" : "", ".sync.aligned",
                                p.shape(), p.types(), p.suffix());
    std::string body = concat(
        "and.b32 %r25, %s, 0x3ffff; shr.u32 %r25, %r25, 4; cvt.u64.u32 %d1, %r25;\n",
        "add.u64 %d2, %d1, ", layOut(image, half, bLayout, p.right, p.k, p.b) + half / 16, "U;\n",
        "add.u64 %d1, %d1, ", aLayout ? layOut(image, 0, *aLayout, p.left, p.storedK(), p.a) : 0,
        "U;\nwgmma.fence.sync.aligned;\n", opcode, " ", list("%r", Product::cWord, p.resultWords()),
        ", ", aLayout ? "%d1" : list("%r", Product::aWord, 4), ", %d2", metadata(p), ", 1",
        p.left.exponentBits ? ", 1, 1" : "");
    if (p.left.bits == 16)
      body += concat(aLayout ? concat(", ", !aLayout->isKMajor) : "", ", ", !bLayout.isKMajor);
    body += ";\nwgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n";
    EXPECT_EQ(runOnRegisters(body + moveResults(p), 128, p.in, p.resultWords(), image), p.expected)
        << opcode << " with B's span " << bLayout.span << ", K-major " << bLayout.isKMajor;
  }
}

TEST_P(Matrix, LoadsStoresAndTransposesTiles) {
  // Element e of shared memory holds e. Lanes give the rows in reverse order.
  Words image(256), expected;
  for (uint32_t i = 0; i < 256; ++i)
    image[i] = 2 * i | (2 * i + 1) << 16;
  for (uint32_t lane = 0; lane < 32; ++lane) {
    auto pair = [&](uint32_t tile, bool isTransposed) {
      auto at = [&](uint32_t row, uint32_t column) { return (31 - 8 * tile - row) * 8 + column; };
      uint32_t g = lane / 4, q = lane % 4 * 2;
      return isTransposed ? at(q, g) | at(q + 1, g) << 16 : at(g, q) | at(g, q + 1) << 16;
    };
    expected.insert(expected.end(), {pair(0, false), pair(1, false), pair(2, false), pair(3, false),
                                     pair(0, true), pair(1, true), pair(3, true), pair(2, true)});
  }
  EXPECT_EQ(runOnRegisters(R"(
    sub.u32 %r0, 31, %t;
    mad.lo.u32 %r0, %r0, 16, %s;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r64, %r65, %r66, %r67}, [%r0];
    ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r68, %r69}, [%r0];
    movmatrix.sync.aligned.m8n8.trans.b16 %r70, %r67;
    stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r0+512], {%r66};
    bar.warp.sync -1;
    ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r71}, [%r0+512];)",
                           32, {}, 8, image),
            expected);
}

} // namespace
} // namespace heddle::test
