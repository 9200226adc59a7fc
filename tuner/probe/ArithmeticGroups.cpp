// The groups on arithmetic: DPX, reductions over a warp, and the tensor cores.

#include "runtime/plan/Message.h"
#include "runtime/tensor/HostTensor.h"
#include "tuner/probe/Groups.h"

#include <algorithm>
#include <array>

namespace heddle::probe {
namespace {

constexpr int fullBlock = 1024;

/// A chain of operations in one warp, for its latency, and in enough warps to fill every SM.
void addChain(std::vector<Trial> &trials, const Lab &lab, Trial alone) {
  trials.push_back(alone);
  alone.kernel.launch.threadsPerBlock = fullBlock;
  alone.blocks = 2 * lab.smCount();
  trials.push_back(alone);
}

/// The sum of the last three terms of the part of the sequence under `mask`.
std::uint32_t dpxSum(DpxFunction function, std::uint32_t position, std::uint32_t mask) {
  std::array<std::uint32_t, 3> terms{};
  for (int i = 0; i < 3; ++i)
    terms[i] = noiseAt(3 * position + i) & dpxMask & mask;
  for (int i = 0; i < checkedSteps * chainLength; ++i)
    terms = {std::max({terms[0] + (function.adds ? dpxAddend & mask : 0), terms[1],
                       terms[function.operands - 1]}),
             terms[0], terms[1]};
  return terms[0] + terms[1] + terms[2];
}

/// Every value of A is 2 and every value of B is 3, as far as the type goes.
std::pair<int, int> checkedFactors(DType type) {
  return type == DType::b1 ? std::pair(1, 1) : std::pair(2, 3);
}

std::vector<std::byte> operandsOf(DType type, bool isChecked) {
  std::int64_t countOfA = bytesOfA * 8 / storageBits(type);
  std::int64_t count = countOfA + bytesOfB * 8 / storageBits(type);
  auto values = runtime::HostTensor::random(type, {count}, 1);
  auto [a, b] = checkedFactors(type);
  for (std::int64_t i = 0; i < count && isChecked; ++i)
    values.set(i, std::int64_t{i < countOfA ? a : b});
  std::vector<std::byte> bytes(values.bytes().begin(), values.bytes().end());
  // Random integers are small, and would flip few bits.
  for (std::size_t i = 0; i < bytes.size() && !isChecked && !isFloat(type); ++i)
    bytes[i] = static_cast<std::byte>(noiseAt(i));
  return bytes;
}

Trial trialOf(const Lab &lab, const Product &product, bool isAlone) {
  ProductShape shape = shapeOf(product, lab.settings.target);
  auto [a, b] = checkedFactors(product.type);
  std::uint32_t sum = checkedSteps * productsInStep * shape.m * shape.n / shape.threads * shape.k /
                      (product.isSparse ? 2 : 1) * a * b;
  return {.kernel = multiply(product, isAlone, lab.settings.target),
          .expected = [=](const Place &) { return sum; },
          .blocks = isAlone ? 1 : lab.smCount() * (product.columns ? 1 : 2),
          .isSustained = !isAlone,
          .input = [=](bool isChecked) { return operandsOf(product.type, isChecked); }};
}

/// Tensor cores come in powers of two, so the nearest one to a measured rate is their full rate.
/// The clock is then the one at which that rate gives what was measured.
void noteCeiling(Lab &lab, double perSecond, double perClock) {
  tuner::CardRates &rates = lab.rates;
  rates.tensorOperationsPerClock = std::exp2(std::round(std::log2(perClock)));
  rates.clockHertz = perSecond / lab.smCount() / rates.tensorOperationsPerClock;
}

/// `isCeiling` marks the instruction that stands for the card.
void addProduct(Lab &lab, Table &table, const Product &product, bool isCeiling = false) {
  Trial filling = trialOf(lab, product, /*isAlone=*/false);
  ProductShape shape = shapeOf(product, lab.settings.target);
  double operations = 2.0 * shape.m * shape.n * shape.k * productsInStep *
                      filling.kernel.launch.threadsPerBlock / shape.threads;
  std::string name = concat(nameOf(product.type), " m", shape.m, "n", shape.n, "k", shape.k,
                            product.isSparse ? " sparse" : "",
                            !product.columns         ? ""
                            : product.isAInRegisters ? ", A in registers"
                                                     : ", A shared");
  lab.addRow(
      table, {trialOf(lab, product, /*isAlone=*/true), filling}, [=, &lab](const Readings &r) {
        double rate = r[1].perSecond(operations), perClock = lab.perClock(r[1], operations);
        if (isCeiling)
          noteCeiling(lab, rate, perClock);
        return Row{
            name,       r[0].clocks / productsInStep, rate / 1e12, perClock, r[1].hertz / 1e6,
            r[1].watts, rate / r[1].watts / 1e12};
      });
}

Table &addProductTable(Lab &lab, const std::string &key, const std::string &title) {
  return lab.addTable(
      {key,
       title,
       "Random operands. The latency is that of one instruction whose result the next one needs. A "
       "multiply-add is two operations, and a sparse product counts as the dense one it stands "
       "for. "
       "The power is the whole card's.",
       {{"instruction", "instruction"},
        {"latency_clocks", "latency, clocks"},
        {"tera_per_second", "T op/s"},
        {"per_clock", "op a clock on an SM"},
        {"megahertz", "MHz"},
        {"watts", "W"},
        {"tera_per_joule", "T op/J"}},
       {2},
       "T operations a second"});
}

bool canBeSparse(DType type) { return storageBits(type) == 16 || storageBits(type) == 8; }

} // namespace

void planDpx(Lab &lab) {
  Table &table = lab.addTable(
      {"functions",
       "DPX, in T results a second and in clocks of latency",
       "A packed instruction gives two results. Without DPX, each sum and each comparison is a "
       "32-bit instruction of its own.",
       {{"function", "function"},
        {"wide_tera_per_second", "32-bit"},
        {"packed_tera_per_second", "2 x 16-bit"},
        {"apart_tera_per_second", "without"},
        {"wide_latency_clocks", "latency, 32-bit"},
        {"packed_latency_clocks", "2 x 16-bit"},
        {"apart_latency_clocks", "without"}},
       {1, 2, 3},
       "T results a second"});
  constexpr DpxFunction functions[] = {
      {false, 2, true}, {false, 3, false}, {false, 3, true}, {true, 2, false}, {true, 2, true}};
  for (DpxFunction function : functions) {
    std::vector<Trial> trials;
    for (DpxForm form : {DpxForm::Wide, DpxForm::Packed, DpxForm::Apart}) {
      auto expected = [=](const Place &at) {
        return form == DpxForm::Packed ? dpxSum(function, at.position, 0xffff) +
                                             dpxSum(function, at.position, 0xffff0000)
                                       : dpxSum(function, at.position, 0xffffffff);
      };
      addChain(trials, lab, {runDpx(function, form, 32), expected});
    }
    std::string name = concat("max(a", function.adds ? " + d" : "", ", b",
                              function.operands > 2 ? ", c" : "", function.hasRelu ? ", 0)" : ")");
    lab.addRow(table, trials, [=](const Readings &r) {
      auto rate = [&](int i) { return r[i].perSecond(fullBlock * chainLength) / 1e12; };
      auto latency = [&](int i) { return r[i].clocks / chainLength; };
      return Row{name, rate(1), 2 * rate(3), rate(5), latency(0), latency(2), latency(4)};
    });
  }
}

void planReduction(Lab &lab) {
  Table &table =
      lab.addTable({"warp",
                    "Reductions over a warp",
                    "Of 32-bit integers, each after one addition. With shuffles it takes "
                    "five rounds.",
                    {{"reduction", "reduction"},
                     {"latency_clocks", "latency, clocks"},
                     {"giga_per_second", "G reductions/s"}},
                    {2},
                    "G reductions a second"});
  for (bool isSum : {true, false})
    for (bool usesRedux : {true, false}) {
      std::uint32_t x = 0;
      for (int i = 0; i < checkedSteps * chainLength; ++i)
        x = isSum ? 32 * x + 32 * 31 / 2 : x + 31;
      std::vector<Trial> trials;
      addChain(trials, lab, {reduceWarp(isSum, usesRedux, 32), [=](const Place &) { return x; }});
      lab.addRow(table, trials, [=](const Readings &r) {
        return Row{concat(isSum ? "sum" : "maximum", usesRedux ? " by redux" : " by shfl"),
                   r[0].clocks / chainLength, r[1].perSecond(fullBlock / 32.0 * chainLength) / 1e9};
      });
    }
}

void planMma(Lab &lab) {
  using enum DType;
  const compiler::Target &target = lab.settings.target;
  Table &table = addProductTable(lab, "types", "mma, by type");
  const runtime::Device &device = lab.settings.device;
  bool widens = device.driver().isEmulator ? !target.multiplies(i4) : device.facts().major >= 9;
  for (DType type : {bf16, f16, tf32, f64, e4m3, i8, i4, b1}) {
    // What `ptxas` puts in their place is partly moved out of the loop, so a figure would mislead.
    if (widens && (type == e4m3 || type == i4)) {
      lab.note("This card has no mma for FP8 or INT4: ptxas widens them to f16 and i8.");
      continue;
    }
    if (type == e4m3 && !target.multiplies(e4m3)) {
      lab.note("FP8 needs sm_89.");
      continue;
    }
    addProduct(lab, table, {type}, type == bf16 && !target.find(compiler::MatrixUnit::Kind::Wgmma));
    if (canBeSparse(type))
      addProduct(lab, table, {type, /*isSparse=*/true});
  }
}

void planWgmma(Lab &lab) {
  using enum DType;
  constexpr int widest = 256;
  Table &widths = addProductTable(lab, "widths", "wgmma, by N");
  for (bool isSparse : {false, true})
    for (bool isAInRegisters : {false, true})
      for (int columns : {16, 32, 64, 128, widest})
        addProduct(lab, widths, {bf16, isSparse, columns, isAInRegisters},
                   columns == widest && !isSparse && isAInRegisters);

  Table &types = addProductTable(lab, "types", "wgmma, by type");
  for (DType type : {f16, tf32, e4m3, i8, b1})
    for (bool isSparse : {false, true})
      for (bool isAInRegisters : {false, true})
        if (!isSparse || canBeSparse(type))
          addProduct(lab, types, {type, isSparse, widest, isAInRegisters});
}

} // namespace heddle::probe
