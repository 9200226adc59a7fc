// The real worker checks a deep program launch by launch, on the emulator. A faulty launch is one
// that was compiled from a slightly different program.

#include "compiler/frontend/Frontend.h"
#include "runtime/driver/Device.h"
#include "runtime/emulator/Emulator.h"
#include "runtime/plan/Message.h"
#include "tests/tuner/Scratch.h"
#include "tuner/measure/WorkerMeasurer.h"

namespace heddle::tuner {
namespace {

constexpr std::size_t layers = 5;

/// Each layer is one launch, which stores the next one's operand: a cast, and not a named tensor.
/// The layer `faulty` adds `flaw`.
frontend::Program network(std::size_t faulty = layers, std::string_view flaw = "") {
  std::string source = "kernel net(h0: f32[M, N], W: bf16[N, N]) -> (h5: f32[M, N]) {";
  for (std::size_t layer = 0; layer < layers; ++layer)
    source += concat("\nh", layer + 1, "[m, n] = 4 * sin(sum[k](bf16(h", layer,
                     "[m, k]) * W[n, k]))", layer == faulty ? flaw : "");
  return frontend::parseProgram(source + "}", "", "");
}

class LayerCheckTest : public testing::Test {
protected:
  LayerCheckTest() {
    call[plan::addressOf("h0").str()] = static_cast<std::int64_t>(x.address());
    call[plan::addressOf("W").str()] = static_cast<std::int64_t>(w.address());
    call = compiler::compile(requestFor(program)).example;
    stored = compiler::PlannedProgram(requestFor(program)).storedValues();
    for (std::size_t launch = 0; launch < layers; ++launch)
      pieces.push_back(pieceOf(program, launch));
  }

  compiler::Request requestFor(const frontend::Program &source) const {
    return {source, compiler::Target::forArch("sm_90a"), {}, {}, call};
  }
  Contender pieceOf(const frontend::Program &source, std::size_t launch) const {
    compiler::Compiled compiled =
        compiler::PlannedProgram(requestFor(source)).compileAlike(std::array{launch}, {}).front();
    return std::make_shared<Binary>(Binary{compiled.plan, compiled.ptx});
  }
  Binary withFlaw(std::size_t launch, std::string_view flaw) const {
    Binary joined{.pieces = pieces};
    joined.pieces[launch] = pieceOf(network(launch, flaw), launch);
    return joined;
  }

  void start(std::vector<compiler::StoredValue> stops) {
    measurer.emplace(program, call, std::map<std::string, double>(), device.driver(),
                     WorkerSettings{.device = {true},
                                    .referenceSeconds = 60,
                                    .patienceSeconds = 60,
                                    .stored = std::move(stops)});
  }
  std::string verdictOn(const Binary &binary) {
    try {
      measurer->check(std::make_shared<Binary>(binary));
      return "ok";
    } catch (const Rejection &rejection) {
      return rejection.message;
    }
  }

  runtime::Device device{runtime::emulatorDriver()};
  runtime::Device::Scope scope{device};
  runtime::DeviceBuffer x{device, runtime::HostTensor::random(DType::f32, {40, 528}, 1).bytes()};
  runtime::DeviceBuffer w{device, runtime::HostTensor::random(DType::bf16, {528, 528}, 2).bytes()};
  plan::Bindings call{{"M", 40}, {"N", 528}};
  frontend::Program program = network();
  std::vector<compiler::StoredValue> stored;
  std::vector<Contender> pieces;
  std::optional<WorkerMeasurer> measurer;
};

TEST_F(LayerCheckTest, FaultyLaunchesAreNamedInTheBaselineAndInCandidates) {
  ASSERT_EQ(stored.size(), layers);
  EXPECT_EQ(stored[0].offset, stored[2].offset) << "the workspace should be reused";
  start(stored);
  EXPECT_TRUE(has(verdictOn(withFlaw(2, " * 1.125")), stored[2].name + "["));
  EXPECT_TRUE(
      has(verdictOn(withFlaw(1, " + (if m == 21 and n == 77 then sqrt(-1 - abs(W[0, 0])) else 0)")),
          stored[1].name + "[21, 77] is "));
  ASSERT_EQ(verdictOn({.pieces = pieces}), "ok");
  EXPECT_EQ(verdictOn(withFlaw(0, " + 1e-4")), "ok")
      << "this is rounding, though h5 changes wholly";
  for (std::size_t launch : {0, 4})
    EXPECT_TRUE(has(verdictOn(withFlaw(launch, " + (m == 21 and n == 77)")),
                    stored[launch].name + "[21, 77] is"));

  compiler::Compiled whole = compiler::compile(requestFor(program));
  EXPECT_EQ(verdictOn({whole.plan, whole.ptx}), "ok");
  EXPECT_TRUE(measurer->unverified().empty());
}

TEST_F(LayerCheckTest, FromEndToEndItWouldNotBeVerified) {
  start({});
  EXPECT_EQ(verdictOn({.pieces = pieces}), "ok");
  EXPECT_EQ(measurer->unverified(), std::vector<std::string>{"h5"});
}

} // namespace
} // namespace heddle::tuner
