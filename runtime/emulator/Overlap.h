#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

namespace heddle::emulator {

/// The emulator ends each launch before it starts the next. This finds what would have raced on a
/// GPU, where a programmatic launch may start once the one before has run `launch_dependents`.
class Overlap {
public:
  void start(bool mayStartEarly);
  void noteWait() { hasWaited = true; }
  void noteSignal(bool isAfterWait) { signalsEarly |= !isAfterWait; }
  void noteAccess(uint64_t address, uint64_t size, bool isWrite, bool isAfterWait);
  void end();

private:
  static constexpr uint64_t lineBytes = 64, pageLines = 64;
  /// A bit for each byte.
  struct Line {
    uint64_t used = 0, written = 0;
  };
  using Page = std::array<Line, pageLines>;
  using Pages = std::unordered_map<uint64_t, Page>;

  /// What this launch has touched, and what those that may still be running have.
  Pages own, earlier;
  bool hasWaited = true, signalsEarly = false;
  /// The page of the last access.
  uint64_t recent = 0;
  Page *recentOwn = nullptr;
  const Page *recentEarlier = nullptr;
};

} // namespace heddle::emulator
