// Where cards of one architecture differ in what the driver does not tell. The rates follow from
// NVIDIA's data sheets: dense 16-bit products with f32 sums, which GeForce cards do at half rate.

#include "compiler/targets/Target.h"

namespace heddle::compiler {
namespace {

struct Card {
  std::string_view name;
  double tensorOperationsPerClock, f64OperationsPerClock;
  /// An estimate of the share of its highest clock that it holds at its power limit.
  double sustained;
};

/// A name comes before any that is a part of it.
constexpr Card cards[] = {
    {"GeForce RTX", 512, 4, 0.9},  {"RTX PRO", 1024, 4, 0.85},   {"RTX", 1024, 4, 0.8},
    {"A100", 2048, 128, 1},        {"A800", 2048, 128, 1},       {"A30", 2048, 128, 0.85},
    {"A10G", 512, 4, 1},           {"A10", 1024, 4, 0.75},       {"A40", 1024, 4, 0.9},
    {"A16", 1024, 4, 0.9},         {"A2", 1024, 4, 0.85},        {"L40S", 1024, 4, 0.8},
    {"L40", 512, 4, 0.9},          {"L20", 512, 4, 1},           {"L4", 1024, 4, 0.55},
    {"H100 PCIe", 4096, 256, 0.7}, {"H100 NVL", 4096, 256, 0.7}, {"H200 NVL", 4096, 256, 0.8},
    {"H100", 4096, 256, 0.783},    {"H200", 4096, 256, 0.783},   {"H800", 4096, 4, 0.783},
    {"H20", 1024, 4, 1},           {"B200", 2048, 128, 0.92},    {"B300", 2048, 4, 0.92}};

} // namespace

void Target::adoptRates(std::string_view card, double highestHertz) {
  double sustained = clockHertz / scalarClockHertz;
  const Card *known = std::ranges::find_if(
      cards, [&](const Card &each) { return card.find(each.name) != card.npos; });
  if (known != std::end(cards)) {
    tensorOperationsPerClock = known->tensorOperationsPerClock;
    f64OperationsPerClock = known->f64OperationsPerClock;
    sustained = known->sustained;
  }
  scalarClockHertz = highestHertz;
  clockHertz = highestHertz * sustained;
}

} // namespace heddle::compiler
