#pragma once

#include "tuner/probe/Probe.h"
#include "tuner/probe/kernels/Kernels.h"
#include "tuner/worker/EnergyMeter.h"

#include <cmath>

namespace heddle::probe {

/// The steps of the run that is checked.
constexpr int checkedSteps = 3;

/// A word of that run's output.
struct Place {
  std::uint32_t position, block, thread, blocks;
};

/// A kernel, how to run it, and what it must write.
struct Trial {
  Kernel kernel;
  std::function<std::uint32_t(const Place &)> expected;
  /// Cut to those that run at once, if the kernel loops.
  std::int64_t blocks = 1;
  std::int64_t knob = 0;
  /// Set if the kernel has no loop, and writes four words a thread.
  bool isOneStep = false;
  /// By default, as many as make the launch's own cost vanish.
  int steps = 0;
  /// Runs until the power limit has settled the clock, and reads the energy counter.
  bool isSustained = false;
  /// The input, if it is not the lab's noise.
  std::function<std::vector<std::byte>(bool isChecked)> input;
};

struct Reading {
  /// Of a step: by events around whole launches, and by the first thread's own count.
  double seconds = NAN, clocks = NAN;
  /// The SM's clock, and the whole card's power.
  double hertz = NAN, watts = NAN;
  double blocks = 0;

  /// For `work` in each step of each block.
  double perSecond(double work) const { return work * blocks / seconds; }
};
using Readings = std::vector<Reading>;

/// Compiles a group's kernels on all cores, then checks and times them one by one.
class Lab {
public:
  explicit Lab(const Settings &settings);
  Lab(const Lab &) = delete;
  Lab &operator=(const Lab &) = delete;
  ~Lab();

  void run(Group &group, void (*plan)(Lab &));

  // The rest is for the groups' plans.

  Table &addTable(Table table);
  /// `rowOf` is called later, and only if the trials were timed.
  void addRow(Table &table, std::vector<Trial> trials, std::function<Row(const Readings &)> rowOf);
  void note(const std::string &text);
  /// Throws `Error` unless `isRight`.
  void noteCheck(bool isRight, const std::string &what);

  /// The median seconds of `enqueue`, which puts work on the default stream.
  double time(const std::function<void()> &enqueue) const;

  bool isTiming() const { return settings.effort != Effort::Check; }
  int smCount() const { return settings.device.facts().smCount; }
  /// For `work` in each step of each block, on one SM.
  double perClock(const Reading &reading, double work) const {
    return reading.perSecond(work) / reading.hertz / smCount();
  }

  const Settings &settings;
  tuner::CardRates rates;
  /// Of one size, a power of two. The first holds `noiseAt` each word.
  runtime::DeviceBuffer noise, scratch;

private:
  struct PlannedRow {
    Table &table;
    std::vector<Trial> trials;
    std::function<Row(const Readings &)> rowOf;
  };
  class Loaded;

  void compile(const std::vector<const Kernel *> &kernels);
  void fillNoise();
  void measure(const PlannedRow &row);
  void check(const Trial &trial, const Loaded &loaded);
  Reading time(const Trial &trial, const Loaded &loaded);
  double secondsOf(const std::function<void()> &enqueue, int times) const;
  std::optional<double> wattsDuring(const std::function<void()> &work);

  runtime::Device::Scope scope;
  runtime::DeviceBuffer clocks;
  CUevent events[2] = {};
  std::optional<tuner::EnergyMeter> meter;
  /// Cubins or PTX, by entry.
  std::map<std::string, std::string> images;
  Group *group = nullptr;
  std::vector<PlannedRow> planned;
};

} // namespace heddle::probe
