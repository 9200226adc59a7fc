#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// For people: what a launch does, what it costs, and why.
namespace heddle::compiler {

/// One reason why a launch is expected to take longer than its useful work needs.
struct Cause {
  /// Such as "tensor-cores" or "copy"; docs/explain.md lists them.
  std::string kind;
  std::string message;
  std::string file;
  int line = 0, column = 0;
  /// The time that it costs, and how many times as long it makes the launches that it affects.
  /// They are 0 and 1 where only the data could tell.
  double seconds = 0, slowdown = 1;

  /// `file:line:column`.
  std::string place() const;
  /// The message, and what it costs.
  std::string describe() const;
};

struct LaunchReport {
  std::string entry;
  /// Such as "product", "rows", "elementwise" or "plain".
  std::string form;
  /// The tensors whose equations it computes.
  std::vector<std::string> equations;
  /// Every field of its schedule.
  std::string configuration;
  /// What it is for, if no equation says so, and why faster forms refused it.
  std::vector<std::string> notes;
  /// On the example: useful arithmetic operations, the fewest bytes to move, and the ceiling for
  /// those operations in one second.
  double operations = 0, bytes = 0, peakOperations = 0;
  /// The cost model's time, and the least that those operations and bytes allow.
  double predictedSeconds = 0, leastSeconds = 0;
  /// The costliest first.
  std::vector<Cause> causes;
  /// Where its first equation stands, as a cause with no more to say.
  Cause source;
  /// In its PTX.
  std::int64_t instructions = 0;

  /// Adds a cause of which `whole` seconds lose `cause.seconds`, unless that is too little to tell.
  void add(Cause cause, double whole);
  /// For the bytes of spill stores and loads that `ptxas` counts in its code.
  void addSpills(int bytes);
};

/// What a launch costs before it does anything.
constexpr double launchSeconds = 2e-6;

/// Throws `Error` at the first cause that makes a launch more than twice as slow and 10 µs slower,
/// or that leaves it in the plain form.
void requireFast(const std::vector<LaunchReport> &launches);

/// Such as "12.3 µs".
std::string describeSeconds(double seconds);
std::string describeBytes(double bytes);

} // namespace heddle::compiler
