// Every command and flag of the tool. The work itself is in api/commands.

#include "tools/heddle/CommandLine.h"

#include "runtime/plan/Message.h"
#include "tools/heddle/Flags.h"
#include "tools/heddle/ProgressBar.h"

#include <CLI/CLI.hpp>

#include <atomic>
#include <csignal>
#include <unistd.h>

namespace heddle::tool {
namespace {

using commands::Job;
using commands::Report;

std::atomic<bool> isInterrupted = false;

/// The first Ctrl-C ends a search with its best so far, and the second does not wait for that.
void onInterrupt(int) {
  if (isInterrupted.exchange(true))
    _exit(1);
}

void printNote(const std::string &note) { std::fprintf(stderr, "heddle: %s\n", note.c_str()); }

std::string titleOf(const Job &job) {
  std::string title = job.file;
  for (const auto &[name, value] : job.defines)
    std::visit([&](auto number) { title += concat(" ", name, "=", number); }, value);
  return title;
}

class CommandLine {
public:
  CommandLine() {
    app.require_subcommand(0, 1);
    app.add_flag("--version", wantsVersion, "Print the versions of Heddle, LLVM, ptxas and driver");
    app.add_flag("--json", wantsJson, "Print the result as JSON");
    app.footer("Example:\n  heddle run samples/linear.hd -D M=64 -D N=64 -D K=64 --verify\n\n"
               "Exit status: 0, 1 for a fault in the program, data or device, 2 for a wrong "
               "command line.");
    addCheck();
    addCompile();
    addGrad();
    addRun();
    addTune();
    addBench();
    addReports();
    addCache();
    addSparsify();
    addProbe();
  }

  Outcome execute(int argc, const char *const *argv) {
    try {
      app.parse(argc, argv);
    } catch (const CLI::CallForHelp &) {
      return {app.help()};
    } catch (const CLI::ParseError &fault) {
      throw UsageError(fault.what());
    }
    if (wantsVersion)
      action = commands::versions;
    if (!action)
      throw UsageError("a command is needed: check, compile, grad, run, tune, bench, explain, "
                       "configs, cache, sparsify or probe");
    Report report = action();
    return {wantsJson ? report.json + "\n" : report.text, report.failure};
  }

private:
  CLI::App &addCommand(CLI::App &parent, const std::string &name, const std::string &purpose,
                       const std::string &example, std::function<Report()> work) {
    CLI::App &command = *parent.add_subcommand(name, purpose);
    command.footer("Example:\n  heddle " + example);
    command.add_flag("--json", wantsJson, "Print the result as JSON");
    command.callback([this, work = std::move(work)] { action = work; });
    return command;
  }

  /// A flag that may come many times, with one value each time.
  static void addRepeated(CLI::App &command, const std::string &name, const std::string &form,
                          std::vector<std::string> &values, const std::string &purpose) {
    command.add_option(name, values, purpose)->allow_extra_args(false)->type_name(form);
  }

  static CLI::Option *addText(CLI::App &command, const std::string &name, const std::string &form,
                              std::string &value, const std::string &purpose) {
    return command.add_option(name, value, purpose)->type_name(form);
  }

  static void addChoice(CLI::App &command, const std::string &name, std::string &value,
                        const std::vector<std::string> &choices, const std::string &purpose) {
    addText(command, name, "ONE OF", value, purpose)->check(CLI::IsMember(choices));
  }

  void addCacheFlag(CLI::App &command) {
    addText(command, "--cache", "PATH", job.options.cache,
            "The cache's file, or :none: (default: HEDDLE_CACHE, else in the XDG cache folder)");
  }

  void addKernelFlags(CLI::App &command) {
    addText(command, "file", "FILE.hd", job.file, "The program")->required();
    addText(command, "-k,--kernel", "NAME", job.options.kernel,
            "The kernel (default: the only one that no other calls)");
  }

  void addSourceFlags(CLI::App &command) {
    addKernelFlags(command);
    addRepeated(command, "-D,--define", "NAME=VALUE", defines, "Set a size or a scalar");
    addRepeated(command, "--in", "NAME=FILE", inputs,
                "Take an input and its sizes from a .npy, .npz[:NAME] or .safetensors[:NAME]");
  }

  void addArchFlag(CLI::App &command) {
    CLI::Validator isKnown = CLI::IsMember(
        {"sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_120", "sm_120a"});
    CLI::Option *option = addText(command, "--arch", "ARCH", job.options.arch,
                                  "The architecture (default: the GPU's, else sm_90a)");
    if (command.get_name() != "compile") {
      option->check(isKnown);
      return;
    }
    option->description(option->get_description() + "; for a header, a list with commas");
    option->check(
        [isKnown](const std::string &list) {
          std::istringstream names(list + ",");
          std::string fault;
          for (std::string name; fault.empty() && std::getline(names, name, ',');)
            fault = isKnown(name);
          return fault;
        },
        isKnown.get_description());
  }

  void addCompilerFlags(CLI::App &command) {
    addSourceFlags(command);
    Options &options = job.options;
    addArchFlag(command);
    command.add_option("--max-sms", options.maxSms, "Schedule and tune for no more SMs than this")
        ->check(CLI::Range(1, 1 << 20));
    addText(command, "--config", "TEXT", options.configuration,
            "A line of `heddle configs`, or some of its key=value fields");
    addRepeated(command, "--in-place", "IN=OUT", inPlace, "Make an input and an output one buffer");
    addCacheFlag(command);
    command.add_flag("--fast-accum", options.fastAccum,
                     "Let FP8 products accumulate in reduced precision");
    command.add_flag("--deterministic", options.deterministic, "Use no floating-point atomics");
    command.add_flag("--require-fast", options.requireFast,
                     "Fail if a cause that `explain` names makes a launch much slower");
  }

  void addSeedFlag(CLI::App &command) {
    command.add_option("--seed", job.seed, "The seed of random inputs (default: 0)");
  }

  void addMeasuringFlags(CLI::App &command) {
    addCompilerFlags(command);
    addSeedFlag(command);
    addChoice(command, "--objective", objective, {"time", "energy"},
              "What to measure (default: time)");
  }

  Job jobFor(Defines values) const {
    Job result = job;
    result.defines = std::move(values);
    result.inputs = parsePairs(inputs, "--in", "X=x.npy");
    result.inPlace = parsePairs(inPlace, "--in-place", "K0=K");
    result.note = printNote;
    return result;
  }
  Job onlyJob() const { return jobFor(parseDefines(defines)); }

  Objective chosenObjective() const {
    return objective == "energy" ? Objective::energy : Objective::time;
  }

  void addCheck() {
    addSourceFlags(addCommand(app, "check", "Parse and check a program",
                              "check samples/linear.hd -D N=4096",
                              [this] { return commands::check(onlyJob()); }));
  }

  void addCompile() {
    CLI::App &command =
        addCommand(app, "compile", "Compile a kernel ahead of time",
                   "compile samples/linear.hd -D N=4096 -D K=4096 -o linear.cubin", [this] {
                     std::string path = output == "-" ? "" : output;
                     if (emit.empty())
                       emit = path.empty() || path.ends_with(".ptx") ? "ptx"
                              : path.ends_with(".h")                 ? "header"
                              : path.ends_with(".ll")                ? "llvm"
                                                                     : "cubin";
                     if (emit == "cubin" && path.empty())
                       throw UsageError("a cubin is not text: name its file with -o");
                     if (!depfile.empty() && path.empty())
                       throw UsageError("--depfile names the output's sources, so it needs -o");
                     return commands::compile(onlyJob(), {emit, path, prefix, depfile});
                   });
    addCompilerFlags(command);
    addChoice(command, "--emit", emit,
              {"cubin", "ptx", "header", "llvm", "tile", "mapping", "expr"},
              "What to write (default: by the ending of -o, or ptx without it)");
    addText(command, "-o,--output", "PATH", output,
            "Where to write it; x.cubin also gets a manifest, x.json");
    addText(command, "--prefix", "NAME", prefix, "Of a header's names (default: the kernel's)");
    addText(command, "--depfile", "PATH", depfile,
            "List the source and its imports, for Make or Ninja");
  }

  void addGrad() {
    CLI::App &command = addCommand(app, "grad", "Print a kernel's forward and backward passes",
                                   "grad samples/attention.hd --wrt Q,K,V > training.hd",
                                   [this] { return commands::grad(job, wrt, reuses); });
    addKernelFlags(command);
    command.add_option("--wrt", wrt, "The inputs (default: each tensor that has a gradient)")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->type_name("X,W");
    command.add_flag("--reuse", reuses,
                     "Let the backward pass overwrite saved tensors, to save memory");
  }

  void addRun() {
    CLI::App &command = addCommand(
        app, "run", "Run a kernel on tensor files or random values",
        "run samples/linear.hd --in X=x.npy --in W=w.npy --in bias=b.npy --out Y=y.npy", [this] {
          running.outputs = parsePairs(outputs, "--out", "Y=y.npy");
          return commands::run(onlyJob(), running);
        });
    addCompilerFlags(command);
    addSeedFlag(command);
    addRepeated(command, "--out", "NAME=FILE", outputs,
                "Write an output to a .npy, .npz[:NAME] or .safetensors[:NAME]");
    addChoice(command, "--device", running.device, {"gpu", "emulator", "reference"},
              "Where to run (default: the GPU, else the emulator)");
    command.add_flag("--verify", running.verifies, "Compare with the reference evaluator");
  }

  void addTune() {
    CLI::App &command =
        addCommand(app, "tune", "Search for the fastest configuration, and store it in the cache",
                   "tune samples/linear.hd -D M=1,16,256 -D N=4096 -D K=4096 --budget 10s",
                   [this] { return tune(); });
    addMeasuringFlags(command);
    addText(command, "--budget", "TIME", budget, "The time for each case (default: 10s)");
    command.add_flag("--exhaustive", tuning.search.exhaustive,
                     "Try all that `heddle configs` lists, however long it takes");
    command.add_flag("--fresh", tuning.search.fresh, "Search again, whatever the cache knows");
    addText(command, "--shard", "I/N", shard,
            "Take every Nth case of a sweep, from the Ith (0 on)");
    command.add_option("-j,--jobs", tuning.jobs, "Threads that compile (default: one a core)")
        ->check(CLI::Range(1, 1024));
    addText(command, "--report", "FILE.html", tuning.reportFile, "Write a page about the search");
    addText(command, "--record", "FILE", tuning.recordFile, "Write the search for tests to replay");
  }

  Report tune() {
    std::vector<Job> jobs;
    ProgressBar bar;
    for (const Defines &each : takeShard(parseSweep(defines), shard)) {
      jobs.push_back(jobFor(each));
      jobs.back().note = [&](const std::string &note) {
        bar.erase();
        printNote(note);
      };
    }
    if (!tuning.recordFile.empty() && jobs.size() != 1)
      throw UsageError("--record takes one case, not a sweep");
    tuning.search.budget = std::chrono::duration<double>(parseSeconds(budget, "--budget"));
    tuning.search.objective = chosenObjective();
    tuning.search.progress = [&](const TuneProgress &progress) {
      bar.show(progress);
      return !isInterrupted;
    };
    tuning.onStart = [&](std::size_t next) {
      std::string count = jobs.size() > 1 ? concat(" (", next + 1, " of ", jobs.size(), ")") : "";
      bar.start(titleOf(jobs[next]) + count);
      return !isInterrupted;
    };
    std::signal(SIGINT, onInterrupt);
    std::signal(SIGTERM, onInterrupt);
    return commands::tune(jobs, tuning);
  }

  void addBench() {
    CLI::App &command = addCommand(
        app, "bench", "Time a kernel, against the GPU's compute and memory ceilings",
        "bench samples/linear.hd -D M=4096 -D N=4096 -D K=4096", [this] {
          return commands::bench(onlyJob(), parseSeconds(duration, "--time"), chosenObjective());
        });
    addMeasuringFlags(command);
    addText(command, "--time", "TIME", duration, "How long to measure (default: 1s)");
  }

  void addReports() {
    addCompilerFlags(addCommand(app, "explain",
                                "Show a kernel's launches, resources and workspace, and why",
                                "explain samples/linear.hd -D M=4096 -D N=4096 -D K=4096",
                                [this] { return commands::explain(onlyJob()); }));
    addCompilerFlags(addCommand(app, "configs", "List the legal configurations, best guess first",
                                "configs samples/linear.hd -D M=4096 -D N=4096 -D K=4096",
                                [this] { return commands::configs(onlyJob()); }));
  }

  void addCache() {
    CLI::App &cache = *app.add_subcommand("cache", "Manage tuning results and compiled kernels");
    cache.require_subcommand(1);
    cache.footer("Example:\n  heddle cache list");
    cache.add_flag("--json", wantsJson, "Print the result as JSON");
    addCacheFlag(cache);
    const std::string &path = job.options.cache;
    auto add = [&](const std::string &name, const std::string &purpose, const std::string &example,
                   std::function<Report()> work) -> CLI::App & {
      CLI::App &command =
          addCommand(cache, name, purpose, "cache " + name + example, std::move(work));
      addCacheFlag(command);
      return command;
    };

    add("list", "Show what the cache holds", "", [&] { return commands::listCache(path); });
    addText(add("export", "Write the tuning results as JSON", " results.json",
                [&] { return commands::exportCache(path, output == "-" ? "" : output); }),
            "-o,--output,file", "FILE", output, "Where to write (default: standard output)");
    add("import", "Merge exports or other caches, keeping the better result of each case",
        " results.json shard-0.sqlite", [&] { return commands::importCache(path, files); })
        .add_option("files", files, "Exports or cache files")
        ->required();
    CLI::App &prune = add("prune", "Remove the compiled kernels of other Heddle and ptxas builds",
                          " --max-size 100M --older-than 90d", [&] {
                            commands::PruneSettings settings;
                            if (!maxSize.empty())
                              settings.kernelBytes = parseBytes(maxSize, "--max-size");
                            constexpr double day = 86400;
                            if (!age.empty())
                              settings.olderThanDays = parseSeconds(age, "--older-than", day) / day;
                            return commands::pruneCache(path, settings);
                          });
    addText(prune, "--max-size", "SIZE", maxSize,
            "Also the least recently used, down to this size");
    addText(prune, "--older-than", "TIME", age, "Also whatever is older, tuning results included");
    add("clear", "Remove everything", "", [&] { return commands::clearCache(path); });
  }

  void addSparsify() {
    CLI::App &command = addCommand(app, "sparsify", "Compress a tensor for a `sparse` parameter",
                                   "sparsify w.npy w.safetensors --type bf16 --prune", [this] {
                                     return commands::sparsify(job.file, output, type, prunes);
                                   });
    addText(command, "in", "FILE", job.file, "The dense tensor")->required();
    addText(command, "out", "FILE", output, "Where to write it compressed")->required();
    addText(command, "--type", "TYPE", type, "The parameter's type (default: the file's)");
    command.add_flag("--prune", prunes, "Keep the two largest of each four, rather than refuse");
  }

  void addProbe() {
    CLI::App &command =
        addCommand(app, "probe", "Measure the GPU, and store its rates for the cost model",
                   "probe memory wgmma --report probe.html", [this] {
                     probing.options = job.options;
                     probing.options.device = device == "emulator" ? Device::emulator
                                              : device == "gpu"    ? Device::gpu
                                                                   : Device::automatic;
                     probing.note = printNote;
                     return commands::probe(probing);
                   });
    command.add_option("groups", probing.groups, "The groups to run (default: all)")
        ->check(CLI::IsMember({"device", "memory", "transfers", "copies", "cluster", "dpx",
                               "reduction", "mma", "wgmma"}));
    CLI::Option *quick =
        command.add_flag("--quick", probing.isQuick,
                         "Short runs on a cool card; measures no energy, stores nothing");
    command
        .add_flag("--check", probing.onlyChecks, "Only check the kernels' results; needs no GPU")
        ->excludes(quick);
    addChoice(command, "--device", device, {"gpu", "emulator"},
              "Where to run (default: the GPU, else for --check the emulator)");
    addArchFlag(command);
    addCacheFlag(command);
    addText(command, "-o,--output", "FILE.json", probing.jsonFile, "Also write the JSON there");
    addText(command, "--report", "FILE.html", probing.reportFile, "Write a page with plots");
    addText(command, "--ptx", "FOLDER", probing.ptxFolder, "Write each kernel's PTX there");
  }

  CLI::App app{"Heddle compiles and tunes kernels for NVIDIA GPUs from index notation.", "heddle"};
  std::function<Report()> action;

  Job job;
  commands::RunSettings running;
  commands::TuneSettings tuning;
  commands::ProbeSettings probing;
  std::vector<std::string> defines, inputs, inPlace, outputs, files, wrt;
  std::string emit, output, prefix, depfile, objective, type, maxSize, age, device;
  std::string budget = "10s", duration = "1s", shard = "0/1";
  bool wantsVersion = false, wantsJson = false, prunes = false, reuses = false;
};

} // namespace

Outcome execute(int argc, const char *const *argv) { return CommandLine().execute(argc, argv); }

} // namespace heddle::tool
