#pragma once

#include "compiler/targets/Target.h"
#include "runtime/plan/Plan.h"

#include <functional>

/// The probe's kernels. Each repeats one step `steps` times, and each thread then writes a word to
/// `output` that depends on all the work, so that nothing is optimised away and the host can tell
/// that the work was done. The first thread also writes how long its loop took to `clocks`.
namespace heddle::probe {

/// The integer arguments of every kernel, in order. What `knob` means is the kernel's own affair.
constexpr const char *argumentNames[] = {"input", "output", "clocks", "steps", "knob"};

struct Kernel {
  /// All but its grid and integer arguments. Kernels with the same entry have the same code.
  plan::Launch launch;
  /// The emulator has no clocks to read.
  std::function<std::string(const compiler::Target &, bool readsClocks)> writePtx;
};

/// The dependent operations in a step of the kernels that measure a latency.
constexpr int chainLength = 48;

//===- Memory ---------------------------------------------------------------------------------===//

constexpr std::uint32_t noiseFactors[] = {0x9e3779b1, 0x85ebca6b};
constexpr int noiseShift = 15;

/// The word at a position of the input.
constexpr std::uint32_t noiseAt(std::uint32_t position) {
  for (std::uint32_t factor : noiseFactors) {
    position *= factor;
    position ^= position >> noiseShift;
  }
  return position;
}

/// These two have no loop: a thread writes 16 bytes, of noise or from the input.
Kernel writeNoise();
Kernel copyMemory();

/// Links `knob` cache lines behind the output's first page into a ring, line `i` to line
/// `(i + ringStride) % knob`, and reads them all. The first thread then follows the links.
/// A thread writes the number of lines that it read, and the first adds the line where it stopped.
Kernel chaseGlobal();
constexpr int lineBytes = 128, ringOffset = 4096;
constexpr std::uint64_t ringStride = 2654435761;

/// Each lane follows links round the rows of shared memory, `knob` words from its neighbour, and
/// writes the word where it stopped. In a cluster, the rows are those of the next block.
Kernel chaseShared(int threads, int blocksPerCluster = 1);
constexpr int sharedRows = 5, wordsInRow = 1024;

/// A step of a block moves one chunk of the input: number `block + (step & knob) * blocks`.
constexpr int chunkThreads = 512, chunkBytes = 64 * chunkThreads;

/// Threads add up their words of each chunk. `Shared` holds the first chunk, so `knob` must be 0,
/// and in a cluster it is that of the next block. `L2` passes by the L1.
enum class Level : std::uint8_t { Shared, L1, L2 };
Kernel readChunks(Level level, int blocksPerCluster = 1);

/// Each block copies its chunk from its shared memory to that of the next block, and at the end
/// adds up what it received. `knob` must be 0.
Kernel copyRoundRing(int blocksPerCluster);

/// Copies chunks of 32 bytes a thread to shared memory, the asynchronous engines three ahead.
/// A thread adds up one word of each, the first that its mirror image in the block would copy.
enum class Engine : std::uint8_t { Loads, Async, Tma };
Kernel stageChunks(Engine engine, int threads, std::size_t inputBytes);

//===- Arithmetic -----------------------------------------------------------------------------===//

/// Lanes take branch number `lane % paths`, and there do `x = x * x + path` over and over.
Kernel diverge(int paths, int threads);

/// A term of a sequence from the three before it, `a` being the latest.
struct DpxFunction {
  /// `max(a + dpxAddend, b)` if it adds, and else the greatest of `operands` of `a, b, c`.
  bool adds;
  int operands;
  bool hasRelu;
};
/// `Apart` is 32 bits wide, with an instruction for each sum and comparison.
enum class DpxForm : std::uint8_t { Wide, Packed, Apart };
/// The sequence starts from the thread's three words of the input, under `dpxMask`. The output is
/// the sum of its last three terms.
Kernel runDpx(DpxFunction function, DpxForm form, int threads);
constexpr std::uint32_t dpxMask = 0x0fff0fff;
/// Small enough for either half of a word, so that the packed form is two sequences side by side.
/// It is a constant, since a third register may share a bank with the other two.
constexpr std::uint32_t dpxAddend = 0x00030005;

/// `x` becomes the sum or the maximum of `x + lane` over the warp, from 0.
Kernel reduceWarp(bool isSum, bool usesRedux, int threads);

/// A matrix instruction. `columns` is 0 for `mma`, and else the N of a `wgmma`.
struct Product {
  DType type;
  bool isSparse = false;
  int columns = 0;
  bool isAInRegisters = true;
};
struct ProductShape {
  int m, n, k;
  /// The threads that issue one together.
  int threads;
};
ProductShape shapeOf(const Product &product, const compiler::Target &target);

/// The input holds values for A, and then for B. The output is the sum of a thread's accumulators.
/// With `isAlone` there is one instruction in flight, and else enough to fill an SM.
Kernel multiply(const Product &product, bool isAlone, const compiler::Target &target);
constexpr int bytesOfA = 16 << 10, bytesOfB = 32 << 10, productsInStep = 16;

} // namespace heddle::probe
