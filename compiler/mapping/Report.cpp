#include "compiler/mapping/Report.h"

#include "runtime/plan/Message.h"

#include "llvm/Support/FormatVariadic.h"

namespace heddle::compiler {

static std::string threeDigits(double value) {
  return value >= 99.95   ? llvm::formatv("{0:f0}", value).str()
         : value >= 9.995 ? llvm::formatv("{0:f1}", value).str()
                          : llvm::formatv("{0:f2}", value).str();
}

std::string describeSeconds(double seconds) {
  return seconds >= 1      ? threeDigits(seconds) + " s"
         : seconds >= 1e-3 ? threeDigits(seconds * 1e3) + " ms"
                           : threeDigits(seconds * 1e6) + " µs";
}

std::string describeBytes(double bytes) {
  return bytes >= 1e9   ? threeDigits(bytes / 1e9) + " GB"
         : bytes >= 1e6 ? threeDigits(bytes / 1e6) + " MB"
                        : threeDigits(bytes / 1e3) + " kB";
}

std::string Cause::place() const { return concat(file, ":", line, ":", column); }

std::string Cause::describe() const {
  if (seconds == 0)
    return message;
  return concat(message, " (about ", describeSeconds(seconds), ", or ", threeDigits(slowdown),
                " times as slow)");
}

void LaunchReport::add(Cause cause, double whole) {
  constexpr double leastSlowdown = 1.1, leastLoss = 3e-6;
  bool isUnknown = cause.seconds == 0;
  cause.seconds = std::clamp(cause.seconds, 0.0, std::max(whole - launchSeconds, 0.0));
  cause.slowdown = cause.seconds > 0 ? whole / (whole - cause.seconds) : 1;
  if (!isUnknown && (cause.slowdown < leastSlowdown || cause.seconds < leastLoss)) {
    if (cause.kind != "plain" && cause.kind != "spills")
      return;
    cause.seconds = 0, cause.slowdown = 1;
  }
  causes.insert(std::ranges::upper_bound(causes, cause.seconds, std::greater(), &Cause::seconds),
                std::move(cause));
}

/// Spills are taken to be spread over the code as other instructions are.
void LaunchReport::addSpills(int bytes) {
  constexpr double slotsPerSpill = 4;
  if (bytes == 0 || predictedSeconds == 0)
    return;
  Cause spills = source;
  spills.kind = "spills";
  spills.message = concat("its registers do not suffice, so its code spills and reloads ", bytes,
                          " bytes; a smaller tile or more warps would need fewer");
  spills.seconds = (predictedSeconds - launchSeconds) * slotsPerSpill * (bytes / 4.0) /
                   static_cast<double>(std::max<std::int64_t>(instructions, 1));
  predictedSeconds += spills.seconds;
  add(spills, predictedSeconds);
}

void requireFast(const std::vector<LaunchReport> &launches) {
  constexpr double mostSlowdown = 2, leastLoss = 10e-6;
  for (const LaunchReport &launch : launches)
    for (const Cause &cause : launch.causes)
      if (cause.kind == "plain" ||
          (cause.kind != "form" && cause.slowdown > mostSlowdown && cause.seconds >= leastLoss))
        fail(cause.place(), ": error: a fast form is required, but in the launch for '",
             launch.equations.back(), "', ", cause.describe());
}

} // namespace heddle::compiler
