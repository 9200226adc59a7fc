#pragma once

#include "heddle/heddle.h"

/// The work behind each command of the `heddle` tool. It lives in the library so that the compiler
/// is shipped once, but it is no public interface: this header is not installed.
namespace heddle::commands {

/// What a command has to say, for a person and for a script.
struct Report {
  std::string text, json;
  /// Set if the command ran to its end and found a fault, such as a wrong result.
  std::string failure;
};

using Value = std::variant<std::int64_t, double>;

/// A kernel and the case to treat it for.
struct Job {
  std::string file;
  Options options;
  /// Sizes and scalars.
  std::map<std::string, Value> defines;
  /// A file for each tensor that is not to be random.
  std::map<std::string, std::string> inputs;
  /// For each input that an output overwrites, that output.
  std::map<std::string, std::string> inPlace;
  std::uint64_t seed = 0;
  /// Hears what a person should know beside the result.
  std::function<void(const std::string &)> note;
};

HEDDLE_API Report check(const Job &job);
HEDDLE_API Report explain(const Job &job);
HEDDLE_API Report configs(const Job &job);
HEDDLE_API Report grad(const Job &job, const std::vector<std::string> &wrt, bool reuse);

struct CompileSettings {
  /// "cubin", "ptx", "header", "llvm", "tile" or "expr".
  std::string emit;
  /// With none, the report's text is the result.
  std::string path;
  /// Of the names in a header; by default the kernel's name.
  std::string prefix;
  /// Where to list the files that `path` is made from, for a build system.
  std::string depfile;
};
HEDDLE_API Report compile(const Job &job, const CompileSettings &settings);

struct RunSettings {
  /// "gpu", "emulator", "reference", or empty for the first of these that there is.
  std::string device;
  std::map<std::string, std::string> outputs;
  bool verifies = false;
};
HEDDLE_API Report run(const Job &job, const RunSettings &settings);

HEDDLE_API Report bench(const Job &job, double seconds, Objective objective);

struct TuneSettings {
  TuneOptions search;
  int jobs = 0;
  std::string reportFile, recordFile;
  /// Hears which job is next, counted from 0, and returns whether to go on.
  std::function<bool(std::size_t job)> onStart;
};
HEDDLE_API Report tune(const std::vector<Job> &jobs, const TuneSettings &settings);

struct ProbeSettings {
  /// Of these, the architecture, the device and the cache count.
  Options options;
  /// None for all.
  std::vector<std::string> groups;
  bool isQuick = false, onlyChecks = false;
  std::string jsonFile, reportFile, ptxFolder;
  std::function<void(const std::string &)> note;
};
HEDDLE_API Report probe(const ProbeSettings &settings);

struct PruneSettings {
  std::optional<std::int64_t> kernelBytes;
  std::optional<double> olderThanDays;
};
HEDDLE_API Report listCache(const std::string &cache);
/// With no `path`, the report is the export.
HEDDLE_API Report exportCache(const std::string &cache, const std::string &path);
HEDDLE_API Report importCache(const std::string &cache, const std::vector<std::string> &files);
HEDDLE_API Report pruneCache(const std::string &cache, const PruneSettings &settings);
HEDDLE_API Report clearCache(const std::string &cache);

/// `type` may be empty, for the file's own.
HEDDLE_API Report sparsify(const std::string &from, const std::string &to, const std::string &type,
                           bool prune);

/// Of Heddle, LLVM, the assembler and the driver.
HEDDLE_API Report versions();

/// Such as "17.3 us".
HEDDLE_API std::string formatSeconds(double seconds);

} // namespace heddle::commands
