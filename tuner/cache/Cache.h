#pragma once

#include "tuner/Binary.h"
#include "tuner/Measurement.h"
#include "tuner/cache/CardRates.h"
#include "tuner/cache/Tuned.h"

#include <functional>

namespace heddle::tuner {

struct CacheEntry {
  CaseKey key;
  /// One for each objective, or none if no search has got that far.
  std::vector<Tuned> results;
  std::int64_t measurements = 0;
};

struct CacheListing {
  /// The cases of whole programs. Those of single launches are only counted.
  std::vector<CacheEntry> entries;
  std::int64_t launches = 0, kernels = 0, kernelBytes = 0;
};

/// The rows that an operation wrote or removed.
struct CacheCounts {
  std::int64_t results = 0, measurements = 0, kernels = 0;
};

struct PruneOptions {
  /// Compiled kernels go, least recently used first, until they take no more than this.
  std::optional<std::int64_t> kernelBytes;
  /// Compiled kernels of other toolchains go.
  std::optional<Toolchain> keepOnly;
  /// Whatever is older goes, results and measurements too.
  std::optional<double> olderThanDays;
};

/// The SQLite file of tuning results, measurements and compiled kernels; see docs/cache.md.
/// Any number of threads and processes may share one.
class Cache {
public:
  using Warn = std::function<void(const std::string &message)>;
  static constexpr std::int64_t defaultKernelLimit = std::int64_t{512} << 20;

  /// An empty `path` means `HEDDLE_CACHE`, else the XDG cache folder; ":none:" means no cache.
  /// Nothing is opened until it is needed. `warn` hears of the first fault only; by default it
  /// prints to standard error.
  explicit Cache(std::string path = {}, Warn warn = {},
                 std::int64_t kernelLimit = defaultKernelLimit);
  ~Cache();

  /// Empty if there is no place for a cache.
  const std::string &path() const;

  // A launch must outlive any fault of the cache, so these never throw: they warn, and then miss.

  /// The result for time or, failing that, energy. `recall` says which part of it still serves.
  std::optional<Tuned> findTuned(const CaseKey &key);
  std::optional<Tuned> findTuned(const CaseKey &key, Objective objective);
  /// Results for the same program at other sizes, layouts or cards, the nearest first.
  std::vector<Tuned> findNearest(const CaseKey &key, std::size_t limit);
  /// Whether any launch has a result, and so whether fingerprints are worth taking.
  bool hasTunedLaunches();
  /// Returns whether it reached the file.
  bool storeTuned(const CaseKey &key, const Tuned &tuned);

  /// Those made at the key's exact sizes by that compiler build, oldest first.
  std::vector<Measurement> findMeasurements(const CaseKey &key, Objective objective,
                                            std::string_view compilerBuild);
  void storeMeasurements(const CaseKey &key, Objective objective, std::string_view compilerBuild,
                         const std::vector<Measurement> &measurements);

  /// A kernel stored for an equal request, with a variant whose guards and preferences hold for
  /// `request.example`. Its plan carries the request's own signature.
  std::optional<Binary> findKernel(const compiler::Request &request, const Toolchain &toolchain);
  void storeKernel(const compiler::Request &request, const Toolchain &toolchain,
                   const Binary &binary);

  /// What `heddle probe` measured on a card of that name, with that many SMs.
  CardRates findRates(const std::string &card, int smCount);
  /// Keeps the earlier value of each rate that is 0. Returns whether they reached the file.
  bool storeRates(const std::string &card, int smCount, const CardRates &rates);

  // These are asked for by a person, and throw `Error`.

  CacheListing list();
  /// Results and measurements as JSON. Compiled kernels stay behind.
  std::string exportJson();
  /// Merges an export or another cache file, keeping the better result of each case.
  CacheCounts importFile(const std::string &file);
  CacheCounts prune(const PruneOptions &options);
  CacheCounts clear();

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace heddle::tuner
