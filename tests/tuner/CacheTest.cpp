#include "tuner/cache/Cache.h"

#include "compiler/frontend/Frontend.h"
#include "runtime/io/Files.h"
#include "tests/tuner/Scratch.h"
#include "tuner/cache/Database.h"

#include <csignal>
#include <random>

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

namespace heddle::tuner {
namespace {

frontend::Program programOf(const std::string &factor, const std::string &comment = "") {
  return frontend::parseProgram("kernel f(X: bf16[M, K], W: bf16[N, K]) -> (Y: f32[M, N]) {" +
                                    comment + "Y[m, n] = sum[k](X[m, k] * W[n, k]) * " + factor +
                                    "}",
                                "f.hd", "");
}

/// Runs `action` in a child, whose status is 0 if it returns true.
pid_t inChild(const std::function<bool()> &action) {
  pid_t child = fork();
  if (child == 0)
    _exit(action() ? 0 : 1);
  return child;
}

bool succeeds(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

class CacheTest : public testing::Test {
protected:
  compiler::Request requestAt(std::int64_t m, const frontend::Program *other = nullptr) const {
    return {.program = other ? *other : program,
            .target = compiler::Target::forArch("sm_90a"),
            .example = {{"M", m}, {"N", 4096}, {"K", 512}}};
  }
  CaseKey keyAt(std::int64_t m) const { return caseOf(requestAt(m), "Card"); }

  Binary binaryOf(std::string image, std::vector<plan::Expr> guards = {}) const {
    plan::Variant variant{.guards = std::move(guards)};
    return {{program.signature, "sm_90a", {}, {variant}}, std::move(image), "stages=4"};
  }

  static Tuned tunedAs(std::string configuration, double seconds = 1,
                       std::string sizes = "M=1000") {
    return {std::move(configuration), Objective::Time, std::move(sizes), seconds, 2};
  }

  Cache open(const std::string &file, std::int64_t limit = Cache::defaultKernelLimit) {
    return Cache(file, [this](const std::string &message) { warnings.push_back(message); }, limit);
  }

  /// What a launch does, twice over. True if that gave one warning, and with those words.
  bool launchesWithOneWarning(Cache &used, const std::string &words) {
    for (int m : {7, 77}) {
      if (used.findTuned(keyAt(m)) || used.findKernel(requestAt(m), toolchain))
        return false;
      used.storeKernel(requestAt(m), toolchain, binaryOf(std::string(200'000, 'x')));
    }
    return warnings.size() == 1 && has(warnings[0], words);
  }

  std::string integrity() const {
    Database database(path, false, 1000);
    Rows rows = database.query("PRAGMA integrity_check");
    return rows.next() ? rows.text(0) : "";
  }
  void alter(const std::string &sql) const { Database(path, true, 1000).run(sql); }

  frontend::Program program = programOf("2");
  Toolchain toolchain{"build 1", "ptxas 13.0"};
  Scratch scratch;
  std::string path = scratch / "cache.sqlite";
  std::vector<std::string> warnings;
  Cache cache = open(path);
};

TEST_F(CacheTest, NearbySizesShareABucket) {
  std::set<std::string> buckets;
  for (int m = 1000; m <= 1100; ++m)
    buckets.insert(keyAt(m).bucket);
  EXPECT_EQ(buckets, (std::set<std::string>{"M=1024 K=512 N=4096", "M=1536 K=512 N=4096"}));
  for (auto [size, bucket] : {std::pair(0, 0), {1, 1}, {3, 3}, {5, 6}, {7, 8}, {11008, 12288}})
    EXPECT_EQ(bucketOf(size), bucket);
  EXPECT_EQ(bucketOf(0x7fffffff), 0x80000000);
}

TEST_F(CacheTest, MeasuredRatesRefineOnlyTheirOwnCard) {
  ASSERT_TRUE(cache.storeRates("Card", 132, {.clockHertz = 1e9, .memoryBytesPerSecond = 1e12}));
  ASSERT_TRUE(cache.storeRates("Card", 132, {.memoryBytesPerSecond = 2e12}));
  compiler::Target target = compiler::Target::forArch("sm_90a");
  open(path).findRates("Card", 132).refine(target);
  EXPECT_EQ(target.clockHertz, 1e9);
  EXPECT_EQ(target.memoryBytesPerSecond, 2e12);
  EXPECT_EQ(target.tensorOperationsPerClock, 4096);
  EXPECT_EQ(cache.findRates("Card", 16).clockHertz, 0);
  EXPECT_EQ(cache.findRates("Another", 132).clockHertz, 0);
  cache.clear();
  EXPECT_EQ(cache.findRates("Card", 132).clockHertz, 0);
}

TEST_F(CacheTest, LayoutClassesNameWhatChangesTheCode) {
  auto layoutWith = [&](std::int64_t rows, std::int64_t columns, std::int64_t address) {
    compiler::Request request = requestAt(64);
    request.example[plan::strideOf("X", 0).str()] = rows;
    request.example[plan::strideOf("X", 1).str()] = columns;
    request.example[plan::addressOf("X").str()] = address;
    return caseOf(request, "Card").layout;
  };
  EXPECT_EQ(layoutWith(512, 1, 4096), "dense");
  EXPECT_EQ(layoutWith(520, 1, 4112), "dense");
  EXPECT_EQ(layoutWith(514, 1, 4096), "X:align=4");
  EXPECT_EQ(layoutWith(512, 1, 4098), "X:align=1");
  EXPECT_EQ(layoutWith(1, 64, 4096), "X:order=1,0");
  EXPECT_EQ(layoutWith(0, 1, 4096), "X:broadcast");
  EXPECT_EQ(layoutWith(1024, 2, 4096), "X:strided");
}

TEST_F(CacheTest, AResultServesItsCaseAndNoOther) {
  EXPECT_FALSE(cache.findTuned(keyAt(1000)));
  EXPECT_FALSE(std::filesystem::exists(path));
  ASSERT_TRUE(cache.storeTuned(keyAt(1000), tunedAs("tile='); DROP TABLE cases; --")));
  EXPECT_EQ(cache.findTuned(keyAt(1024))->configuration, "tile='); DROP TABLE cases; --");

  compiler::Request fixed = requestAt(1000);
  fixed.fixed.insert(fixed.example.extract("K"));
  EXPECT_TRUE(cache.findTuned(caseOf(fixed, "Card")));

  EXPECT_FALSE(cache.findTuned(keyAt(1025)));
  EXPECT_FALSE(cache.findTuned(keyAt(1000), Objective::Energy));
  EXPECT_FALSE(cache.findTuned(caseOf(requestAt(1000), "Other card")));
  using Change = void (*)(compiler::Request &);
  for (Change change :
       std::initializer_list<Change>{[](compiler::Request &r) { r.target.smCount = 16; },
                                     [](compiler::Request &r) { r.target.arch = "sm_80"; },
                                     [](compiler::Request &r) { r.options.fastAccum = true; },
                                     [](compiler::Request &r) { r.configuration = "stages=2"; }}) {
    compiler::Request request = requestAt(1000);
    change(request);
    EXPECT_FALSE(cache.findTuned(caseOf(request, "Card")));
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(CacheTest, AheadOfTimeTakesAnyCardAndTheLargestSize) {
  cache.storeTuned(keyAt(4096), tunedAs("large", 1, "M=4096"));
  cache.storeTuned(keyAt(16), tunedAs("small", 1, "M=16"));
  compiler::Request request = requestAt(16);
  EXPECT_EQ(cache.findTuned(caseOf(request, ""))->configuration, "small");
  request.example.clear();
  EXPECT_EQ(cache.findTuned(caseOf(request, ""))->configuration, "large");
}

TEST_F(CacheTest, NeighboursComeNearestFirst) {
  for (int m : {16, 4096, 512})
    cache.storeTuned(keyAt(m), tunedAs(std::to_string(m), 1, keyAt(m).sizes));
  std::vector<Tuned> nearest = cache.findNearest(keyAt(1000), 2);
  ASSERT_EQ(nearest.size(), 2u);
  EXPECT_EQ(nearest[0].configuration, "512");
  EXPECT_EQ(nearest[1].configuration, "4096");
}

TEST_F(CacheTest, NoChangeGivesAStaleKernel) {
  std::string image("\x7f"
                    "ELF\0\1\2",
                    7);
  cache.storeKernel(requestAt(1000), toolchain, binaryOf(image));
  frontend::Program commented = programOf("  2", "\n  # The product.\n"), tripled = programOf("3");
  EXPECT_EQ(cache.findKernel(requestAt(1001, &commented), toolchain).value().image, image);

  EXPECT_FALSE(cache.findKernel(requestAt(1000, &tripled), toolchain));
  EXPECT_FALSE(cache.findKernel(requestAt(1000), {"build 2", toolchain.assembler}));
  EXPECT_FALSE(cache.findKernel(requestAt(1000), {toolchain.compiler, "ptxas 13.1"}));
  using Change = void (*)(compiler::Request &);
  for (Change change : std::initializer_list<Change>{
           [](compiler::Request &r) { r.target = compiler::Target::forArch("sm_80"); },
           [](compiler::Request &r) { r.target.smCount = 114; },
           [](compiler::Request &r) { r.options.fastAccum = true; },
           [](compiler::Request &r) { r.options.deterministic = true; },
           [](compiler::Request &r) { r.options.requireFast = true; },
           [](compiler::Request &r) { r.fixed["K"] = 512; },
           [](compiler::Request &r) { r.withFallback = true; },
           [](compiler::Request &r) { r.configuration = "stages=3"; }}) {
    compiler::Request request = requestAt(1000);
    change(request);
    EXPECT_FALSE(cache.findKernel(request, toolchain));
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(CacheTest, OtherRequirementsKeepTheResultButNotTheKernel) {
  frontend::Program proved = program;
  proved.signature.requirements.pop_back();
  cache.storeTuned(keyAt(1000), tunedAs("c"));
  cache.storeKernel(requestAt(1000), toolchain, binaryOf("code"));
  EXPECT_TRUE(cache.findTuned(caseOf(requestAt(1000, &proved), "Card")));
  EXPECT_FALSE(cache.findKernel(requestAt(1000, &proved), toolchain));
}

TEST_F(CacheTest, GuardsTellKernelsOfOneBucketApart) {
  plan::Expr isEven = plan::equal(plan::mod(plan::Expr::variable("M"), 2), 0);
  cache.storeKernel(requestAt(1000), toolchain, binaryOf("even", {isEven}));
  EXPECT_FALSE(cache.findKernel(requestAt(1001), toolchain));
  cache.storeKernel(requestAt(1001), toolchain, binaryOf("odd", {plan::isFalse(isEven)}));
  EXPECT_EQ(cache.findKernel(requestAt(1002), toolchain).value().image, "even");
  EXPECT_EQ(cache.findKernel(requestAt(1003), toolchain).value().image, "odd");
}

TEST_F(CacheTest, ADamagedKernelIsRebuilt) {
  for (const char *damage : {"image = substr(image, 1, 3)", "plan = substr(plan, 1, 30)"}) {
    cache.storeKernel(requestAt(8), toolchain, binaryOf("a whole cubin"));
    alter(std::string("UPDATE kernels SET ") + damage);
    EXPECT_FALSE(cache.findKernel(requestAt(8), toolchain));
    cache.storeKernel(requestAt(8), toolchain, binaryOf("a whole cubin"));
    EXPECT_EQ(cache.findKernel(requestAt(8), toolchain).value().image, "a whole cubin");
    EXPECT_EQ(cache.list().kernels, 1);
  }
}

TEST_F(CacheTest, TheLeastRecentlyUsedKernelGoesAndMeasurementsStay) {
  Cache small = open(path, 250'000);
  small.storeMeasurements(keyAt(1), Objective::Time, "build 1", {{0, "stages=2"}});
  for (int m : {1, 2})
    small.storeKernel(requestAt(m), toolchain, binaryOf(std::string(100'000, 'x')));
  alter("UPDATE kernels SET last_used = last_used - 86400");
  EXPECT_TRUE(small.findKernel(requestAt(1), toolchain));
  small.storeKernel(requestAt(3), toolchain, binaryOf(std::string(100'000, 'x')));
  EXPECT_TRUE(small.findKernel(requestAt(1), toolchain));
  EXPECT_FALSE(small.findKernel(requestAt(2), toolchain));
  EXPECT_LE(small.list().kernelBytes, 250'000);
  EXPECT_EQ(small.findMeasurements(keyAt(1), Objective::Time, "build 1").size(), 1u);
}

TEST_F(CacheTest, SixteenProcessesCreateAndFillOneCache) {
  path = scratch / "new/folder/cache.sqlite";
  int gate[2];
  ASSERT_EQ(pipe(gate), 0);
  std::vector<pid_t> children;
  for (int child = 0; child < 16; ++child)
    children.push_back(inChild([&] {
      char none = 0;
      close(gate[1]);
      bool isOpen = read(gate[0], &none, 1) == 0;
      Cache shared = open(path);
      shared.findTuned(keyAt(1));
      shared.storeKernel(requestAt(1 << child), toolchain, binaryOf("cubin"));
      shared.storeMeasurements(keyAt(1), Objective::Time, "b", {{0, std::to_string(child)}});
      return isOpen && shared.storeTuned(keyAt(1 << child), tunedAs("c")) && warnings.empty();
    }));
  close(gate[0]);
  close(gate[1]);
  for (pid_t child : children)
    EXPECT_TRUE(succeeds(child));
  EXPECT_EQ(integrity(), "ok");
  EXPECT_EQ(open(path).list().entries.size(), 16u);
  EXPECT_EQ(open(path).list().kernels, 16);
  EXPECT_EQ(open(path).findMeasurements(keyAt(1), Objective::Time, "b").size(), 16u);
}

TEST_F(CacheTest, AProcessKilledAtRandomMomentsDamagesNothing) {
  std::mt19937 random(7); // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 40; ++round) {
    if (round % 8 == 0)
      path = scratch / ("killed-" + std::to_string(round));
    int progress[2];
    ASSERT_EQ(pipe(progress), 0);
    pid_t child = inChild([&] {
      Cache victim = open(path, 300'000);
      for (int batch = 0; write(progress[1], "", 1) == 1; ++batch) {
        std::vector<Measurement> ten(10, {round, std::to_string(batch)});
        for (std::size_t i = 0; i < ten.size(); ++i)
          ten[i].atSeconds = static_cast<double>(i);
        victim.storeMeasurements(keyAt(1), Objective::Time, "b", ten);
        victim.storeKernel(requestAt(1 << batch % 8), toolchain,
                           binaryOf(std::string(99'000, 'x')));
      }
      return false;
    });
    // Half are killed in their first writes, which may be creating the file, and half later.
    char mark = 0;
    for (int begun = 0; begun <= round % 2; ++begun)
      ASSERT_EQ(read(progress[0], &mark, 1), 1);
    usleep(random() % 15'000);
    kill(child, SIGKILL);
    EXPECT_FALSE(succeeds(child));
    close(progress[0]);
    close(progress[1]);

    Cache survivor = open(path);
    std::size_t rows = survivor.findMeasurements(keyAt(1), Objective::Time, "b").size();
    EXPECT_EQ(rows % 10, 0u);
    EXPECT_GE(rows, 10u * ((round % 8 + 1) / 2));
    EXPECT_TRUE(survivor.storeTuned(keyAt(1), tunedAs("c")));
    ASSERT_EQ(integrity(), "ok");
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(CacheTest, ItsPlaceComesFromTheEnvironment) {
  EXPECT_TRUE(succeeds(inChild([&] {
    clearenv();
    Cache nowhere = open("");
    bool isRight = launchesWithOneWarning(nowhere, "set HEDDLE_CACHE");
    for (auto [name, value, expected] : {std::tuple("HOME", "/h", "/h/.cache/heddle/cache.sqlite"),
                                         {"XDG_CACHE_HOME", "/x", "/x/heddle/cache.sqlite"},
                                         {"HEDDLE_CACHE", "/c.db", "/c.db"}}) {
      setenv(name, value, 1);
      isRight = isRight && open("").path() == expected;
    }
    return isRight;
  })));
}

TEST_F(CacheTest, ItCanBeTurnedOff) {
  Cache off = open(":none:");
  EXPECT_FALSE(off.storeTuned(keyAt(1), tunedAs("c")));
  EXPECT_FALSE(off.findTuned(keyAt(1)));
  EXPECT_TRUE(warnings.empty());
  EXPECT_FALSE(std::filesystem::exists(":none:"));
}

TEST_F(CacheTest, AReadOnlyCacheStillGivesHits) {
  cache.storeTuned(keyAt(1), tunedAs("stages=2"));
  cache.storeKernel(requestAt(1), toolchain, binaryOf("cubin"));
  alter("UPDATE kernels SET last_used = 0");
  chmod(path.c_str(), 0444);
  chmod(scratch.path.c_str(), 0555);
  // Permissions do not bind root.
  auto asUser = [] { return geteuid() != 0 || setuid(65534) == 0; };
  EXPECT_TRUE(succeeds(inChild([&] {
    return asUser() && cache.findTuned(keyAt(1)) && cache.findKernel(requestAt(1), toolchain) &&
           warnings.empty() && launchesWithOneWarning(cache, "readonly") &&
           cache.findKernel(requestAt(1), toolchain);
  })));
  for (const char *name : {"other.sqlite", "folder/other.sqlite"})
    EXPECT_TRUE(succeeds(inChild([&] {
      Cache unborn = open(scratch / name);
      return asUser() && launchesWithOneWarning(unborn, name);
    })));
  chmod(scratch.path.c_str(), 0700);
}

TEST_F(CacheTest, AFullDiskCostsOneWarning) {
  cache.storeTuned(keyAt(1), tunedAs("stages=2"));
  EXPECT_TRUE(succeeds(inChild([&] {
    rlimit limit{100'000, 100'000};
    std::signal(SIGXFSZ, SIG_IGN);
    return setrlimit(RLIMIT_FSIZE, &limit) == 0 && launchesWithOneWarning(cache, "disk") &&
           cache.findTuned(keyAt(1));
  })));
  EXPECT_EQ(integrity(), "ok");
}

TEST_F(CacheTest, OtherFilesAreLeftUntouched) {
  auto expectRefusal = [&](const std::string &words) {
    std::string before = runtime::readFile(path);
    warnings.clear();
    Cache stranger = open(path);
    EXPECT_TRUE(launchesWithOneWarning(stranger, words)) << testing::PrintToString(warnings);
    EXPECT_TRUE(has(errorOf([&] { stranger.list(); }), words));
    EXPECT_TRUE(has(errorOf([&] { stranger.clear(); }), words));
    EXPECT_EQ(runtime::readFile(path), before);
    std::filesystem::remove(path);
  };
  for (const std::string &text : {std::string("My notes\n"), std::string(9000, 'x')}) {
    runtime::writeFile(path, text);
    expectRefusal("not a database");
  }
  runtime::writeFile(path, "\n");
  expectRefusal("not a Heddle cache");
  alter("CREATE TABLE results (mine)");
  expectRefusal("not a Heddle cache");
  alter("CREATE TABLE results (mine)");
  std::filesystem::resize_file(path, 1000);
  expectRefusal("malformed");
  cache.storeTuned(keyAt(7), tunedAs("c"));
  alter("PRAGMA user_version = 3");
  expectRefusal("newer Heddle (schema 3");
}

TEST_F(CacheTest, ClearingMendsADamagedCache) {
  auto overwrite = [&](std::size_t from, std::size_t count) {
    std::string bytes = runtime::readFile(path);
    count = std::min(count, bytes.size() - from);
    runtime::writeFile(path, bytes.replace(from, count, count, 'x'));
  };
  const std::function<void()> damages[] = {
      [&] { std::filesystem::resize_file(path, 5000); },
      [&] { std::filesystem::resize_file(path, 100); },
      [&] { overwrite(0, 20); },
      [&] { overwrite(100, 4000); },
      [&] { overwrite(4096, SIZE_MAX); },
      [&] { alter("DROP TABLE results"); },
      [&] { alter("ALTER TABLE results DROP COLUMN tried"); },
  };
  for (const auto &damage : damages) {
    SCOPED_TRACE(&damage - damages);
    ASSERT_TRUE(cache.storeTuned(keyAt(1), tunedAs("before")));
    damage();
    EXPECT_TRUE(has(errorOf([&] { cache.list(); }), "remove the file"));
    cache.clear();
    EXPECT_TRUE(cache.list().entries.empty());
    ASSERT_TRUE(cache.storeTuned(keyAt(1), tunedAs("after")));
    EXPECT_EQ(cache.findTuned(keyAt(1))->configuration, "after");
    EXPECT_EQ(integrity(), "ok");
  }
}

TEST_F(CacheTest, AnImportKeepsTheBetterResultAndEveryMeasurement) {
  Cache theirs = open(scratch / "theirs.sqlite");
  theirs.storeTuned(keyAt(1), tunedAs("their faster", 0.5));
  theirs.storeTuned(keyAt(2), tunedAs("their slower", 1.5));
  theirs.storeTuned(keyAt(3), tunedAs("only \"theirs\""));
  theirs.storeMeasurements(keyAt(1), Objective::Time, "b",
                           {{0, "a", Outcome::Ok, "", 1 / 3.0}, {0, "b", Outcome::Hang, "why"}});
  runtime::writeFile(scratch / "export.json", theirs.exportJson());

  for (const char *source : {"export.json", "theirs.sqlite"}) {
    cache.clear();
    for (int m : {1, 2})
      cache.storeTuned(keyAt(m), tunedAs("ours"));
    CacheCounts counts = cache.importFile(scratch / source);
    EXPECT_EQ(std::pair(counts.results, counts.measurements), std::pair(2l, 2l));
    EXPECT_EQ(cache.findTuned(keyAt(1))->configuration, "their faster");
    EXPECT_EQ(cache.findTuned(keyAt(2))->configuration, "ours");
    EXPECT_EQ(cache.findTuned(keyAt(3))->configuration, "only \"theirs\"");
    std::vector<Measurement> rows = cache.findMeasurements(keyAt(1), Objective::Time, "b");
    ASSERT_EQ(rows.size(), 2u);
    EXPECT_EQ(rows[0].seconds, 1 / 3.0);
    EXPECT_EQ(rows[1].outcome, Outcome::Hang);
    counts = cache.importFile(scratch / source);
    EXPECT_EQ(counts.results + counts.measurements, 0);
  }
}

TEST_F(CacheTest, ABadImportNamesItsFaultAndChangesNothing) {
  cache.storeTuned(keyAt(1), tunedAs("ours"));
  std::string good = cache.exportJson(), file = scratch / "bad.json";
  auto edited = [&](const std::string &from, const std::string &to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  for (const auto &[text, words] :
       {std::pair(good.substr(0, good.size() / 2), "nor whole JSON"),
        {"", "nor whole JSON"},
        {"[1]", "\"format\" is missing"},
        {std::string(100'000, '['), "nested too deeply"},
        {"Some notes, which are no database", "not a database"},
        {edited("\"version\": 2", "\"version\": 3"), "newer Heddle"},
        {edited("\"seconds\": 1.0", "\"seconds\": -1"), "\"seconds\" has an impossible value"},
        {edited("\"seconds\": 1.0", "\"seconds\": 0"), "a time or an energy of 0"},
        {edited("\"sm_count\": ", "\"sm_count\": 99999999"), "\"sm_count\" has an impossible"},
        {edited("\"time\"", "7"), "\"objective\" is missing or of the wrong type"}}) {
    runtime::writeFile(file, text);
    std::string error = errorOf([&] { cache.importFile(file); });
    EXPECT_TRUE(has(error, words));
    EXPECT_TRUE(has(error, "bad.json"));
  }
  EXPECT_TRUE(has(errorOf([&] { cache.importFile(scratch / "none"); }), "No such file"));
  EXPECT_TRUE(has(errorOf([&] { cache.importFile(scratch.path); }), "a folder"));
  EXPECT_EQ(cache.exportJson(), good);
}

TEST_F(CacheTest, PruningDropsMeasurementsOnlyWhenAsked) {
  cache.storeTuned(keyAt(1), tunedAs("c"));
  cache.storeMeasurements(keyAt(1), Objective::Time, "b", {{0, "a"}});
  cache.storeKernel(requestAt(1), toolchain, binaryOf(std::string(500'000, 'x')));
  cache.storeKernel(requestAt(1), {"old build", "ptx"}, binaryOf("old"));
  EXPECT_EQ(cache.prune({.keepOnly = toolchain}).kernels, 1);
  EXPECT_TRUE(cache.findKernel(requestAt(1), toolchain));
  EXPECT_EQ(cache.prune({.kernelBytes = 0, .olderThanDays = 1}).kernels, 1);
  EXPECT_LT(std::filesystem::file_size(path), 100'000u);
  EXPECT_EQ(cache.list().entries.at(0).measurements, 1);

  alter("UPDATE measurements SET created = created - 2 * 86400");
  EXPECT_EQ(cache.prune({.olderThanDays = 1}).measurements, 1);
  EXPECT_TRUE(cache.findTuned(keyAt(1)));
  EXPECT_EQ(cache.clear().results, 1);
  EXPECT_TRUE(cache.list().entries.empty());
}

TEST(Target, CardsOfOneArchitectureHaveTheirOwnRates) {
  auto teraflopsOf = [](const char *arch, const char *card, int sms, double hertz) {
    compiler::Target target = compiler::Target::forArch(arch);
    target.adoptRates(card, hertz);
    return target.tensorOperationsPerClock * sms * target.scalarClockHertz / 1e12;
  };
  // As in the data sheets.
  EXPECT_NEAR(teraflopsOf("sm_89", "NVIDIA GeForce RTX 4090", 128, 2.52e9), 165, 2);
  EXPECT_NEAR(teraflopsOf("sm_89", "NVIDIA L40S", 142, 2.52e9), 362, 5);
  EXPECT_NEAR(teraflopsOf("sm_89", "NVIDIA L4", 58, 2.04e9), 121, 2);
  EXPECT_NEAR(teraflopsOf("sm_80", "NVIDIA A100-SXM4-80GB", 108, 1.41e9), 312, 2);
  EXPECT_NEAR(teraflopsOf("sm_86", "NVIDIA A10", 72, 1.695e9), 125, 2);
}

} // namespace
} // namespace heddle::tuner
