#pragma once

#include "compiler/Target.h"
#include "dialects/tile/Tile.h"

namespace heddle::compiler {

/// How a block with rings divides its threads and registers between the producer and the consumers.
struct Crew {
  static constexpr int groupThreads = tile::warpsPerGroup * tile::lanesPerWarp;

  /// A producer that need not be `frugal` keeps what its loops need in comfort.
  Crew(int consumerWarps, bool usesTma, const Target &target, bool frugal = true) {
    int groups = consumerWarps / tile::warpsPerGroup;
    if (!target.isHopper())
      return;
    if (groups == 1) {
      producerThreads = usesTma ? tile::lanesPerWarp : groupThreads;
    } else {
      // One thread drives TMA, but registers can be handed over only by whole warpgroups.
      producerThreads = groupThreads;
      producerRegisters = !usesTma ? 56 : groups > 2 ? 32 : frugal ? 24 : 40;
      int pool = 65536 / (groupThreads * (groups + 1)) / 8 * 8 * (groups + 1);
      consumerRegisters = (pool - producerRegisters) / groups / 8 * 8;
    }
  }

  /// 0 if the consumers fill their own rings, as they do before Hopper: there a producer could not
  /// give up the registers that it does not need.
  int producerThreads = 0;
  /// 0 if none are handed over.
  int producerRegisters = 0;
  int consumerRegisters = 255;
};

} // namespace heddle::compiler
