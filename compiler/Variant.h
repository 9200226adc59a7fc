#pragma once

#include "compiler/Pipeline.h"
#include "compiler/mapping/Gaps.h"

#include <mutex>

namespace heddle::compiler {

/// A program planned for one class of calls. Once made, it may be used from many threads.
class Variant {
public:
  struct Code {
    plan::Variant variant;
    /// PTX, one for each entry.
    std::vector<std::string> modules;
    std::vector<LaunchReport> reports;
  };

  /// A fallback assumes nothing of the example, and so serves every call.
  Variant(const Request &request, const plan::Bindings &example, bool isFallback,
          MLIRContext &mlir);

  Code compile(const Configuration &configuration);
  std::vector<Code> compileAlike(std::span<const size_t> alike, const Configuration &fields);
  std::string print(Level level, const Configuration &configuration);

  /// For each launch, the legal schedules that agree with the configuration, best first.
  std::vector<std::vector<Ranked>> rank(const Configuration &configuration);
  /// The best such schedule for one launch. Throws `Error` if there is none.
  Ranked choose(size_t launch, const Configuration &fields);
  std::vector<size_t> firstAlike(const Configuration &configuration) const;
  const Form &formOf(size_t launch) const { return *launches[launch].model.mapped.form; }
  /// Its number in configurations: 0 if it is the only launch.
  int numberOf(size_t launch) const { return launches.size() == 1 ? 0 : launch + 1; }
  expr::KernelOp kernel() const { return planned; }
  const Facts &facts() const { return context.facts; }

private:
  struct Launch {
    expr::LaunchOp op;
    Footprint footprint;
    LaunchModel &model;
    /// The first of its group, if it runs beside that.
    std::optional<size_t> leader;
  };
  /// Like launches under one schedule, and what the first of them compiles to.
  struct Entry {
    size_t first;
    Ranked choice;
    std::string text;
    std::optional<Context> context;
    double leastSeconds = 0;
    std::vector<Gap> gaps;
    bool mayRunBeside = false;
  };
  /// The entries of a configuration, and which of them each launch runs.
  struct Entries {
    std::vector<Entry> list;
    std::vector<size_t> ofLaunch;
  };

  bool tryPlan(const Request &request);
  std::vector<Fields> fieldsOfEach(const Configuration &configuration) const;
  Entries chooseEntries(const Configuration &configuration);
  std::string nameOf(const Entry &entry) const;
  void lower(Entry &entry, Level level, bool wantsPtx) const;
  void link(size_t launch, const Entry &entry, int number, Facts &facts, Code &code) const;
  void setSideBySide(Code &code) const;
  double timesOf(expr::LaunchOp launch) const {
    return context.facts.estimate(launch.getRepeats().value_or(1));
  }
  void explain(Entries &entries, Code &code);

  std::string suffix;
  Context context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  expr::KernelOp planned;
  Mapper mapper;
  std::vector<Launch> launches;
  /// Forms remember what they work out.
  std::mutex formsMutex;
};

} // namespace heddle::compiler
