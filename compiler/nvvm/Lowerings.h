#pragma once

#include "compiler/nvvm/Launch.h"

/// The lowering of each operation that is more than a line, by the file that has it.
namespace heddle::compiler {

// GlobalMemory.cpp
/// Reads `count` neighbours as one; zeros if the place is outside.
Values loadRun(Thread &b, Value address, Value isInside, Type element, int count,
               Value policy = {});
void lower(Launch &launch, tile::LoadOp op);
void lower(Launch &launch, tile::PrefetchOp op);
void lower(Launch &launch, tile::StoreOp op);

// SharedMemory.cpp
void lower(Launch &launch, tile::FetchOp op);
void lower(Launch &launch, tile::PutOp op);
/// That, with no wait for other warps and no fence.
void writeTile(Launch &launch, tile::PutOp op);
void lower(Launch &launch, tile::RenameOp op);

// Reductions.cpp
/// At the start of the launch.
void prepareReductions(Launch &launch);
void lower(Launch &launch, tile::ReduceOp op);

// Scans.cpp
void lower(Launch &launch, tile::ScanOp op);

// HalfArithmetic.cpp
/// False if the conversion's input cannot be computed in 16 bits with the same result.
bool tryLowerInPairs(Launch &launch, expr::CastOp conversion);

// Bands.cpp
/// False unless it selects by bounds on the long rows of a tile.
bool tryLowerBand(Launch &launch, expr::ApplyOp op);

// Random.cpp
void lowerRandom(Launch &launch, expr::ApplyOp op);

// Copies.cpp
void copyByTma(Launch &launch, tile::CopyOp op, Value barrier);

/// Whether it gathers rows, which TMA cannot.
bool needsThreads(tile::CopyOp op);
void copyAsync(Launch &launch, tile::CopyOp op, int threads);
/// The buffer that a warp's store number `turn` goes through.
Value bufferOf(Launch &launch, tile::StoreOp op, Value warp, Value turn);
/// Writes this warp's 16 rows from `row` on, and gives the coordinates of their box.
Values fillBuffer(Launch &launch, tile::StoreOp op, Value buffer, int row = 0);
void sendBuffer(Launch &launch, tile::StoreOp op, Value buffer, ValueRange corner, Value isSender);
/// `turn` is a variable that counts this warp's buffered stores.
void storeByTma(Launch &launch, tile::StoreOp op, Value turn);

// TensorCores.cpp
/// A scaled product calls `meanwhile` once it has started, and before it needs its scale.
void multiplyByWgmma(Launch &launch, tile::DotOp op, function_ref<void()> meanwhile);
void multiplyByMma(Launch &launch, tile::DotOp op);
void lower(Launch &launch, tile::LendOp op);
void lower(Launch &launch, tile::AwaitOp op);

// Exclusions.cpp
void clearExcluded(Launch &launch, tile::DotOp op);
void lower(Launch &launch, tile::AllFiniteOp op);

// Lanes.cpp
/// False if the operation is not of the `lane` dialect.
bool tryLowerLane(Launch &launch, Operation *op, function_ref<void(Block &)> lowerBlock);

// Outlining.cpp
/// Calls a function made of what `body` builds.
void callOutlined(Launch &launch, function_ref<void()> body);
/// At the end of the launch.
void finishOutlined(Launch &launch);

// ScalarProducts.cpp
void multiplyByFma(Launch &launch, tile::DotOp op);

} // namespace heddle::compiler
