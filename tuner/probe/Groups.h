#pragma once

#include "tuner/probe/Lab.h"

/// Each of these lays out one group's tables, and tells the lab which trials fill them.
namespace heddle::probe {

void planDevice(Lab &lab);
void planTransfers(Lab &lab);

void planMemory(Lab &lab);
void planCopies(Lab &lab);
void planCluster(Lab &lab);

void planDpx(Lab &lab);
void planReduction(Lab &lab);
void planMma(Lab &lab);
void planWgmma(Lab &lab);

/// One warp of each block follows links in the next block's shared memory, on all SMs that can.
Trial chaseInClusters(const Lab &lab, int blocksPerCluster);
constexpr int clusterSizes[] = {2, 4, 8, 16};

} // namespace heddle::probe
