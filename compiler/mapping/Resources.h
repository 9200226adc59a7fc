#pragma once

#include "compiler/targets/Target.h"
#include "dialects/tile/Tile.h"

/// How the threads, registers and shared memory of an SM are shared out.
namespace heddle::compiler {

constexpr int mostRegistersPerThread = 255;

/// Warp specialisation: how a block with rings divides its threads and registers between the
/// producer and the consumers.
struct WarpRoles {
  /// A producer that need not be `frugal` keeps what its loops need in comfort.
  WarpRoles(int consumerWarps, bool usesTma, const Target &target, bool frugal = true) {
    int groups = consumerWarps / tile::warpsPerGroup;
    if (!target.movesRegisters)
      return;
    if (groups == 1 && usesTma) {
      producerThreads = tile::lanesPerWarp;
    } else {
      // One thread drives TMA, but registers can be handed over only by whole warpgroups.
      producerThreads = tile::threadsPerGroup;
      producerRegisters = !usesTma ? 56 : groups > 2 ? 32 : frugal ? 24 : 40;
      blocks = groups == 1 ? 2 : 1;
      int pool = target.registersPerSm / (blocks * tile::threadsPerGroup * (groups + 1)) / 8 * 8 *
                 (groups + 1);
      consumerRegisters = (pool - producerRegisters) / groups / 8 * 8;
    }
  }

  /// 0 if the consumers fill their own rings, as they do where a producer could not give up the
  /// registers that it does not need.
  int producerThreads = 0;
  /// 0 if none are handed over.
  int producerRegisters = 0;
  int consumerRegisters = mostRegistersPerThread;
  /// If registers are handed over, an SM's are shared out among this many blocks.
  int blocks = 1;
};

/// How the threads that fill a ring take the rows that they gather: several lanes for each row.
inline tile::Digit gatheredRows(int rowBytes, int warps, const Target &target) {
  int lanes = std::gcd(rowBytes, 128) / 16;
  return {(target.movesRegisters ? tile::warpsPerGroup : warps) * tile::lanesPerWarp / lanes,
          lanes};
}

/// What one block is expected to take.
struct Resources {
  double threads = 0;
  /// Of each thread.
  double registers = 0;
  double sharedBytes = 0;

  /// The most registers that a thread of such a block can have.
  double registerLimit(const Target &target) const {
    return std::min<double>(target.registersPerSm / threads, mostRegistersPerThread);
  }

  /// The blocks that run on an SM together: at least one, which spills if it must.
  int residentBlocks(const Target &target) const {
    constexpr double mostBlocks = 32, reservedSharedBytes = 1024, slack = 1e-9;
    double blocks =
        std::min({target.registersPerSm / (registers * threads), target.threadsPerSm / threads,
                  target.sharedBytesPerBlock / (sharedBytes + reservedSharedBytes), mostBlocks});
    return std::max(static_cast<int>(blocks + slack), 1);
  }
};

} // namespace heddle::compiler
