// How a tuning result in the cache reaches the JIT and the commands. The results are planted, so
// this needs no GPU.

#include "tests/api/Fixture.h"

#include "api/commands/Commands.h"
#include "compiler/frontend/Frontend.h"
#include "runtime/io/Files.h"
#include "tuner/cache/Cache.h"

#include <gmock/gmock.h>

namespace heddle::test {
namespace {

using enum DType;
using testing::HasSubstr;

class Tuned : public OnDevice {
protected:
  /// As `heddle tune -D M=128 -D N=64 -D K=64` would store it.
  void plant(const std::string &configuration) const {
    frontend::Program program = frontend::parseProgram(productSource, "product.hd", "");
    compiler::Request request{.program = program,
                              .target = compiler::Target::forArch("sm_90a"),
                              .fixed = {{"M", 128}, {"N", 64}, {"K", 64}}};
    ASSERT_TRUE(tuner::Cache(folder + "/cache.sqlite")
                    .storeTuned(tuner::caseOf(request, "Some GPU"),
                                {.configuration = configuration, .seconds = 1e-6}));
  }

  commands::Job jobAt(std::int64_t rows) const {
    runtime::writeFile(folder + "/product.hd", productSource);
    return {.file = folder + "/product.hd",
            .options = {.device = GetParam(), .cache = folder + "/cache.sqlite"},
            .defines = {{"M", rows}, {"N", 64}, {"K", 64}},
            .note = [](const std::string &) {}};
  }

  /// Runs a new kernel, and returns how often it had to compile.
  std::int64_t compilesForCall() const {
    Tensor a = tensor(bf16, {120, 64}), b = tensor(bf16, {64, 64}), c = tensor(f32, {120, 64});
    Kernel product = make(productSource);
    product({a, b}, {c});
    EXPECT_TRUE(c.read() == productOf(a, b));
    return product.statistics().compiles;
  }
};
INSTANTIATE_TEST_SUITE_P(, Tuned, testing::Values(Device::emulator), deviceName);

TEST_P(Tuned, AResultServesItsBucket) {
  EXPECT_EQ(compilesForCall(), 1);
  std::string second = make(productSource).configurations({{"M", 128}, {"N", 64}, {"K", 64}}).at(1);
  plant(second);
  EXPECT_EQ(compilesForCall(), 1) << "the untuned code in the cache was taken";
  EXPECT_EQ(compilesForCall(), 0);

  EXPECT_THAT(commands::explain(jobAt(120)).text, HasSubstr("configuration: tuned"));
  EXPECT_THAT(commands::compile(jobAt(120), {"header"}).text, HasSubstr(second));
  EXPECT_THAT(commands::explain(jobAt(129)).text, HasSubstr("configuration: default"));
}

TEST_P(Tuned, AResultThatIsNoLongerLegalIsIgnored) {
  plant("forgotten=7");
  EXPECT_EQ(compilesForCall(), 1);
  EXPECT_THAT(commands::explain(jobAt(120)).text, HasSubstr("configuration: default"));
}

} // namespace
} // namespace heddle::test
