#include "tuner/probe/kernels/Entry.h"

namespace heddle::probe {

using Effect = Entry::Effect;

/// Chooses among the `count` paths from `first` by halving.
static Value takePath(Entry &b, Value x, Value path, int first, int count) {
  if (count == 1) {
    for (int i = 0; i < chainLength; ++i)
      x = b.issue(concat("mad.lo.u32 $0, $1, $1, ", first, ";"), x);
    return x;
  }
  int half = count / 2;
  return b.choose(
      b.below(path, first + half), [&] { return Values{takePath(b, x, path, first, half)}; },
      [&] { return Values{takePath(b, x, path, first + half, half)}; })[0];
}

Kernel diverge(int paths, int threads) {
  plan::Launch launch{.entry = concat("diverge_", paths), .threadsPerBlock = threads};
  return Entry::define(launch, [=](Entry &b) {
    b.finish(b.repeat({b.position}, [&](Value, Values x) {
      return Values{takePath(b, x[0], b.rem(b.lane, paths), 0, paths)};
    })[0]);
  });
}

/// PTX has no DPX instructions: `ptxas` makes them of sums and maxima.
static Value fusedTerm(Entry &b, DpxFunction function, StringRef type, ValueRange before) {
  Value term = before[0];
  if (function.adds)
    term = b.issue("add." + type + " $0, $1, $2;", {term, b.i32(dpxAddend)});
  for (int i = 1; i < function.operands; ++i) {
    bool clamps = function.hasRelu && i + 1 == function.operands;
    term = b.issue("max." + type + (clamps ? ".relu" : "") + " $0, $1, $2;", {term, before[i]});
  }
  return term;
}

/// To keep `ptxas` from doing so, the sum is a multiply-add, the maxima are signed and unsigned by
/// turns, and it is not told what `zero` is. No term is negative, so the result is the same.
static Value termApart(Entry &b, DpxFunction function, Value zero, ValueRange before) {
  Value term = before[0];
  if (function.adds)
    term = b.issue("mad.lo.s32 $0, $1, $2, $3;", {term, b.add(zero, 1), b.i32(dpxAddend)});
  Values others(before.slice(1, function.operands - 1));
  if (function.hasRelu)
    others.push_back(zero);
  for (auto [i, other] : llvm::enumerate(others))
    term = b.issue(i % 2 ? "max.u32 $0, $1, $2;" : "max.s32 $0, $1, $2;", {term, other});
  return term;
}

Kernel runDpx(DpxFunction function, DpxForm form, int threads) {
  constexpr const char *names[] = {"wide", "packed", "apart"};
  plan::Launch launch{.entry =
                          concat("dpx_", function.adds ? "add" : "", "max", function.operands,
                                 function.hasRelu ? "_relu_" : "_", names[static_cast<int>(form)]),
                      .threadsPerBlock = threads};
  return Entry::define(launch, [=](Entry &b) {
    Values start;
    for (int i : llvm::seq(3))
      start.push_back(
          b.bitAnd(b.load("global", b.add(b.at(b.input, b.position, 12), 4 * i), 1)[0], dpxMask));
    Value zero = b.shr(b.steps, 31);
    Values last = b.repeat(start, [&](Value, Values terms) {
      for (int i = 0; i < chainLength; ++i)
        terms = {form == DpxForm::Apart
                     ? termApart(b, function, zero, terms)
                     : fusedTerm(b, function, form == DpxForm::Wide ? "s32" : "s16x2", terms),
                 terms[0], terms[1]};
      return terms;
    });
    b.finish(b.sum(b.i32(0), last));
  });
}

Kernel reduceWarp(bool isSum, bool usesRedux, int threads) {
  std::string operation = isSum ? "add" : "max";
  plan::Launch launch{.entry = concat(usesRedux ? "redux_" : "shuffle_", operation),
                      .threadsPerBlock = threads};
  return Entry::define(launch, [=](Entry &b) {
    auto reduce = [&](Value x) {
      if (usesRedux)
        return b.issue("redux.sync." + operation + ".u32 $0, $1, 0xffffffff;", x);
      for (int distance = 16; distance > 0; distance /= 2) {
        Value other = b.issue(concat("shfl.sync.bfly.b32 $0, $1, ", distance, ", 31, -1;"), x);
        x = isSum ? b.add(x, other) : b.make<LLVM::UMaxOp>(x, other);
      }
      return x;
    };
    b.finish(b.repeat({b.i32(0)}, [&](Value, Values x) {
      for (int i = 0; i < chainLength; ++i)
        x[0] = reduce(b.add(x[0], b.lane));
      return x;
    })[0]);
  });
}

ProductShape shapeOf(const Product &product, const compiler::Target &target) {
  if (product.type == DType::f64)
    return target.f64Rows == 16 ? ProductShape{16, 8, 8, 32} : ProductShape{8, 8, 4, 32};
  int depth = 256 / storageBits(product.type) * (product.isSparse ? 2 : 1);
  return product.columns ? ProductShape{64, product.columns, depth, 128}
                         : ProductShape{16, 8, depth, 32};
}

namespace {

/// A loop of matrix instructions. Their operands change from one to the next, as in a real product,
/// because the power drawn, and so the clock, depends on how many bits flip.
class Multiplier {
public:
  Multiplier(Entry &b, const Product &product, bool isAlone, int threads)
      : b(b), product(product), shape(shapeOf(product, b.target)), isAlone(isAlone),
        threads(threads), count(shape.m * shape.n / shape.threads),
        sumType(product.type == DType::f64 ? Type(b.getF64Type())
                : isFloat(product.type)    ? Type(b.getF32Type())
                                           : b.getI32Type()) {}

  void build() {
    Values sums = product.columns ? byWgmma() : byMma();
    for (Value &sum : sums)
      if (isFloat(product.type))
        sum = LLVM::FPToSIOp::create(b, b.getI32Type(), sum);
    b.finish(b.sum(b.i32(0), sums));
  }

private:
  Values zeros(int size) {
    return Values(size, isFloat(product.type) ? b.real(sumType, 0) : b.i32(0));
  }

  /// Any of the six ways to keep two of four, in each nibble.
  Value metadata() { return b.i32(0x4d8e9c4e); }

  /// From the shape to the operands, for an instruction that may name its sum's type twice.
  std::string suffix(std::string_view layout, bool namesAddend) const {
    std::string sum = sumType.isF64() ? ".f64" : sumType.isF32() ? ".f32" : ".s32";
    std::string term = "." + std::string(nameOf(product.type));
    if (term[1] == 'i')
      term[1] = 's';
    return concat(".sync.aligned.m", shape.m, "n", shape.n, "k", shape.k, layout, sum, term, term,
                  namesAddend ? sum : "", product.type == DType::b1 ? ".and.popc " : " ",
                  Entry::operandList(0, count), ", ");
  }

  /// The thread's registers for one of the four fragments of an operand.
  Values fragment(int start, int number, int elements) {
    int bits = std::max(storageBits(product.type), 32);
    int registers = elements * storageBits(product.type) / bits / shape.threads;
    Value first = b.add(b.at(b.input, b.rem(b.thread, 128), 32), start + number * 4096);
    Type type = bits == 64 ? sumType : b.getI32Type();
    return llvm::map_to_vector(llvm::seq(registers), [&](int i) {
      return b.ptx(concat("ld.global.b", bits, " $0, [$1];"), Effect::Ordered, type, {},
                   b.add(first, i * bits / 8))[0];
    });
  }
  SmallVector<Values> fragments(int start, int elements) {
    return llvm::map_to_vector(llvm::seq(4), [&](int i) { return fragment(start, i, elements); });
  }
  SmallVector<Values> fragmentsOfA() {
    return fragments(0, shape.m * shape.k / (product.isSparse ? 2 : 1));
  }

  Values byMma() {
    SmallVector<Values> a = fragmentsOfA(), ofB = fragments(bytesOfA, shape.k * shape.n);
    int chains = isAlone ? 1 : 8, sizeOfA = a[0].size(), sizeOfB = ofB[0].size();
    std::string text =
        concat(product.isSparse ? "mma.sp::ordered_metadata" : "mma", suffix(".row.col", true),
               Entry::operandList(count, sizeOfA), ", ",
               Entry::operandList(count + sizeOfA, sizeOfB), ", ", Entry::operandList(0, count),
               product.isSparse ? concat(", $", count + sizeOfA + sizeOfB, ", 0;") : ";");
    return b.repeat(zeros(chains * count), [&](Value, Values sums) {
      for (int i : llvm::seq(productsInStep)) {
        Values inputs = a[i % 4];
        inputs.append(ofB[i / 4]);
        if (product.isSparse)
          inputs.push_back(metadata());
        Value *own = sums.begin() + i % chains * count;
        llvm::copy(b.ptx(text, Effect::Ordered, {}, ArrayRef(own, count), inputs), own);
      }
      return sums;
    });
  }

  /// Of rows of 128 swizzled bytes.
  Value descriptor(Value address) {
    constexpr int64_t fields = int64_t{1} << 16 | int64_t{64} << 32 | int64_t{1} << 62;
    return b.bitOr(b.resize(b.shr(b.bitAnd(address, 0x3ffff), 4), 64), fields);
  }

  void shareOperands() {
    b.count(b.thread, b.i32((bytesOfA + bytesOfB) / 16), threads, {}, [&](Value i, const Values &) {
      b.store("shared", b.at(b.shared, i, 16), b.load("global", b.at(b.input, i, 16)));
      return Values();
    });
    b.ptxIf(nullptr, "fence.proxy.async.shared::cta;", {});
    b.synchronise();
  }

  std::string wgmmaText() const {
    int next = count + (product.isAInRegisters ? 4 : 1);
    bool mayTranspose = storageBits(product.type) == 16;
    return concat("wgmma.mma_async", product.isSparse ? ".sp" : "", suffix("", false),
                  product.isAInRegisters ? Entry::operandList(count, 4) : concat("$", count), ", $",
                  next, product.isSparse ? concat(", $", next + 1, ", 0") : "", ", 1",
                  isFloat(product.type) ? ", 1, 1" : "", mayTranspose ? ", 0" : "",
                  mayTranspose && !product.isAInRegisters ? ", 0;" : ";");
  }

  Values byWgmma() {
    shareOperands();
    SmallVector<Values> a;
    if (product.isAInRegisters)
      a = fragmentsOfA();
    Value group = b.issue("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", b.div(b.thread, shape.threads));
    for (int i = a.size(); i < 4; ++i)
      a.push_back({descriptor(b.add(b.at(b.shared, group, bytesOfA / 2), 32 * i))});

    std::string text = wgmmaText();
    return b.repeat(zeros(count), [&](Value, Values sums) {
      for (int i : llvm::seq(productsInStep)) {
        if (isAlone || i == 0)
          sums = b.ptx("wgmma.fence.sync.aligned;", Effect::Ordered, {}, sums, {});
        Values inputs = a[i % 4];
        int along = i * (product.isSparse ? 64 : 32) % 128;
        inputs.push_back(descriptor(b.add(b.shared, bytesOfA + along)));
        if (product.isSparse)
          inputs.push_back(metadata());
        sums = b.ptx(text, Effect::Ordered, {}, sums, inputs);
        if (isAlone || i + 1 == productsInStep) {
          NVVM::WgmmaGroupSyncAlignedOp::create(b);
          sums = b.ptx("wgmma.wait_group.sync.aligned 0;", Effect::Ordered, {}, sums, {});
        }
      }
      return sums;
    });
  }

  Entry &b;
  Product product;
  ProductShape shape;
  bool isAlone;
  int threads;
  /// The accumulators of a thread in one instruction.
  int count;
  Type sumType;
};

} // namespace

Kernel multiply(const Product &product, bool isAlone, const compiler::Target &target) {
  int threads = isAlone ? shapeOf(product, target).threads : 256;
  plan::Launch launch{.entry =
                          concat(product.columns ? concat("wgmma_n", product.columns) : "mma", "_",
                                 nameOf(product.type), product.isSparse ? "_sparse" : "",
                                 product.isAInRegisters ? "" : "_shared", isAlone ? "_alone" : ""),
                      .threadsPerBlock = threads,
                      .sharedBytes = product.columns ? bytesOfA + bytesOfB : 0};
  return Entry::define(
      launch, [=](Entry &b) { Multiplier(b, product, isAlone, threads).build(); }, threads);
}

} // namespace heddle::probe
