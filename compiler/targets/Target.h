#pragma once

#include "heddle/dtype.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::compiler {

/// An instruction that multiplies matrices, or the scalar multiply-add that stands in for one.
struct MatrixUnit {
  enum class Kind : int { Wgmma, Sync, Fma };

  Kind kind;
  /// What it multiplies without widening first.
  std::vector<DType> types;
  /// A tile's rows are a multiple of the first for each warp. Its columns are one of the second,
  /// or of the third for integers.
  int rowsPerWarp, columns, integerColumns;
  /// The most warps that may share a tile.
  int mostWarps = 8;
  /// How many times as long as the SM's peak rate implies it takes.
  double slowdown = 1;

  bool multiplies(DType type) const { return std::ranges::count(types, type); }
};

/// The GPU that code is made for. Passes ask what it has, never which one it is.
struct Target {
  /// Such as "sm_80" or "sm_90a".
  std::string arch;
  /// The first PTX that names it, or that of CUDA 12.0: 80 for 8.0.
  int ptxVersion = 80;
  /// The first `ptxas` that takes that.
  std::pair<int, int> oldestAssembler = {12, 0};
  /// The architecture that its PTX names, if that is not `arch`.
  std::string standIn;
  /// Its code also runs on later GPUs.
  bool isForwardCompatible = true;

  /// The fastest first.
  std::vector<MatrixUnit> matrixUnits;
  /// The rows of `mma.sync` on `f64`.
  int f64Rows = 8;
  /// TMA beside `cp.async`, with barriers that count bytes and suspend the threads that wait.
  bool hasTma = false;
  /// One copy can feed all blocks of a cluster.
  bool multicasts = false;
  /// `setmaxnreg`, without which warp specialisation would waste the producer's registers.
  bool movesRegisters = false;
  /// Programmatic dependent launch.
  bool hasDependentLaunch = false;
  /// Instructions that add and then compare, on words or on pairs of 16 bits.
  bool hasDpx = false;
  bool convertsFp8 = false;

  int largestCluster = 1;
  int threadsPerSm = 2048, registersPerSm = 65536;
  int smCount = 0;
  int sharedBytesPerBlock = 0;

  // The rates only rank schedules; they never decide legality.
  double l2Bytes = 0;
  double clockHertz = 0;
  double memoryBytesPerSecond = 0;
  /// Dense 16-bit operations on one SM's tensor cores.
  double tensorOperationsPerClock = 0;
  double f32OperationsPerClock = 0, f64OperationsPerClock = 0;
  /// Work off the tensor cores draws less power, and holds a higher clock.
  double scalarClockHertz = 0;
  /// Of all SMs together.
  double l2BytesPerClock = 0;

  /// A typical card of that architecture. Throws `Error` for an unknown one.
  static Target forArch(std::string_view arch);

  /// Takes on the rates of the card that the driver gives this name and this highest clock.
  void adoptRates(std::string_view card, double highestHertz);

  const MatrixUnit *find(MatrixUnit::Kind kind) const {
    auto found = std::ranges::find(matrixUnits, kind, &MatrixUnit::kind);
    return found == matrixUnits.end() ? nullptr : &*found;
  }
  bool multiplies(DType type) const {
    return std::ranges::any_of(matrixUnits, [&](auto &unit) { return unit.multiplies(type); });
  }
};

} // namespace heddle::compiler
