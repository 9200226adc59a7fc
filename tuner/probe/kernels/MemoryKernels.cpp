#include "tuner/probe/kernels/Entry.h"

namespace heddle::probe {

/// More than half of an SM's, so that each block of a cluster has an SM to itself.
constexpr int bytesToBeAlone = 120 << 10;

Kernel writeNoise() {
  return Entry::define({.entry = "write_noise", .threadsPerBlock = 256}, [](Entry &b) {
    Values words;
    for (int i : llvm::seq(4)) {
      Value word = b.add(b.mul(b.position, 4), i);
      for (std::uint32_t factor : noiseFactors) {
        word = b.mul(word, factor);
        word = b.bitXor(word, b.shr(word, noiseShift));
      }
      words.push_back(word);
    }
    b.store("global", b.at(b.output, b.position, 16), words);
  });
}

Kernel copyMemory() {
  return Entry::define({.entry = "copy_memory", .threadsPerBlock = 256}, [](Entry &b) {
    b.store("global", b.at(b.output, b.position, 16),
            b.load("global", b.at(b.input, b.position, 16)));
  });
}

/// The measured loop of a chase: the address where it ends.
static Value follow(Entry &b, Value start, const std::string &load) {
  return b.repeat({start}, [&](Value, Values link) {
    for (int hop = 0; hop < chainLength; ++hop)
      link = {b.issue(load + " $0, [$1];", link)};
    return link;
  })[0];
}

Kernel chaseGlobal() {
  constexpr int threads = 1024;
  return Entry::define({.entry = "chase_global", .threadsPerBlock = threads}, [](Entry &b) {
    Value ring = b.add(b.output, ringOffset);
    b.count(b.thread, b.knob, threads, {}, [&](Value line, const Values &) {
      Value next = b.rem(b.add(b.resize(line, 64), ringStride), b.resize(b.knob, 64));
      // A whole sector, so that the cache need not fetch the rest.
      for (int half : {0, 16})
        b.ptxIf(nullptr, "st.global.v2.u64 [$0], {$1, $1};",
                {b.add(b.at(ring, line, lineBytes), half), b.at(ring, next, lineBytes)});
      return Values();
    });
    b.synchronise();
    Value seen = b.count(b.thread, b.knob, threads, {b.i32(0)}, [&](Value line, Values seen) {
      Value link = b.issue("ld.global.ca.u64 $0, [$1];", b.at(ring, line, lineBytes));
      return Values{b.add(seen[0], b.resize(b.below(b.output, link), 32))};
    })[0];
    b.synchronise();
    auto chase = [&] {
      Value end = follow(b, ring, "ld.global.ca.u64");
      return Values{b.add(seen, b.resize(b.div(b.sub(end, ring), lineBytes), 32))};
    };
    b.finish(b.choose(b.equal(b.thread, 0), chase, [&] { return Values{seen}; })[0]);
  });
}

Kernel chaseShared(int threads, int blocksPerCluster) {
  constexpr int words = sharedRows * wordsInRow;
  plan::Launch launch{.entry = concat("chase_shared_", threads, "_", blocksPerCluster),
                      .blocksPerCluster = blocksPerCluster,
                      .threadsPerBlock = threads,
                      .sharedBytes = blocksPerCluster > 1 ? bytesToBeAlone : 4 * words};
  return Entry::define(launch, [=](Entry &b) {
    Value own = b.sharedOf(0), next = b.sharedOf(1);
    b.count(b.thread, b.i32(words), threads, {}, [&](Value word, const Values &) {
      b.store("shared", b.at(b.shared, word, 4),
              {b.at(own, b.rem(b.add(word, wordsInRow), words), 4)});
      return Values();
    });
    b.synchronise();
    Value end =
        follow(b, b.at(next, b.mul(b.lane, b.knob), 4), "ld." + b.sharedSpace().str() + ".u32");
    b.synchronise();
    b.finish(b.div(b.sub(end, next), 4));
  });
}

static Value chunkAt(Entry &b, Value step) {
  return b.add(b.block, b.mul(b.bitAnd(step, b.knob), b.blocks));
}

/// The thread's pieces of 16 bytes, of the chunk at `start`.
static Values piecesOf(Entry &b, Value start, int threads = chunkThreads, int pieces = 4) {
  return llvm::map_to_vector(llvm::seq(pieces), [&](int piece) {
    return b.add(b.at(start, b.thread, 16), 16 * piece * threads);
  });
}

/// All loads come first, so that they are in flight together.
static void movePieces(Entry &b, StringRef fromSpace, ValueRange from, StringRef toSpace,
                       ValueRange to) {
  auto pieces = llvm::map_to_vector(from, [&](Value piece) { return b.load(fromSpace, piece); });
  for (auto [address, words] : llvm::zip(to, pieces))
    b.store(toSpace, address, words);
}

static Value addPieces(Entry &b, Value total, StringRef space, Value start) {
  Values words;
  for (Value piece : piecesOf(b, start))
    words.append(b.load(space, piece));
  return b.sum(total, words);
}

static void shareFirstChunk(Entry &b) {
  movePieces(b, "global", piecesOf(b, b.at(b.input, b.block, chunkBytes)), "shared",
             piecesOf(b, b.shared));
  b.synchronise();
}

/// Always the same address, but `ptxas` cannot know that.
static Value sharedChunkAt(Entry &b, Value start, Value step) {
  return b.at(start, b.bitAnd(step, b.knob), chunkBytes);
}

Kernel readChunks(Level level, int blocksPerCluster) {
  constexpr const char *names[] = {"shared", "l1", "l2"};
  bool isShared = level == Level::Shared;
  plan::Launch launch{.entry =
                          concat("read_", names[static_cast<int>(level)], "_", blocksPerCluster),
                      .blocksPerCluster = blocksPerCluster,
                      .threadsPerBlock = chunkThreads,
                      .sharedBytes = blocksPerCluster > 1 ? bytesToBeAlone : isShared * chunkBytes};
  return Entry::define(launch, [=](Entry &b) {
    if (isShared)
      shareFirstChunk(b);
    Value next = b.sharedOf(1);
    Values total = b.repeat({b.i32(0)}, [&](Value step, Values total) -> Values {
      if (isShared)
        return {addPieces(b, total[0], b.sharedSpace(), sharedChunkAt(b, next, step))};
      return {addPieces(b, total[0], level == Level::L1 ? "global.ca" : "global.cg",
                        b.at(b.input, chunkAt(b, step), chunkBytes))};
    });
    b.synchronise();
    b.finish(total[0]);
  });
}

Kernel copyRoundRing(int blocksPerCluster) {
  plan::Launch launch{.entry = concat("copy_round_ring_", blocksPerCluster),
                      .blocksPerCluster = blocksPerCluster,
                      .threadsPerBlock = chunkThreads,
                      .sharedBytes = bytesToBeAlone};
  return Entry::define(launch, [](Entry &b) {
    shareFirstChunk(b);
    Value inbox = b.add(b.sharedOf(1), chunkBytes);
    b.repeat({}, [&](Value step, const Values &) {
      movePieces(b, "shared", piecesOf(b, sharedChunkAt(b, b.shared, step)), b.sharedSpace(),
                 piecesOf(b, sharedChunkAt(b, inbox, step)));
      return Values();
    });
    b.synchronise();
    b.finish(addPieces(b, b.i32(0), "shared", b.add(b.shared, chunkBytes)));
  });
}

namespace {

/// A ring of chunks in shared memory. One barrier a step tells both that a chunk has landed for all
/// threads, and that all have finished with the one before.
class Staging {
public:
  static constexpr int slots = 4, ahead = slots - 1;

  Staging(Entry &b, Engine engine, int threads)
      : b(b), engine(engine), threads(threads), bytes(32 * threads) {}

  void build() {
    if (engine == Engine::Tma) {
      for (int slot : llvm::seq(slots))
        b.ptxIf(isLeader(), "mbarrier.init.shared.b64 [$0], 1;", barrierOf(b.i32(slot)));
      NVVM::FenceMbarrierInitOp::create(b);
      b.synchronise();
    }
    for (int step : llvm::seq(ahead))
      start(b.i32(step));
    Value mirror = b.sub(b.i32(threads - 1), b.thread);
    Values total = b.repeat({b.i32(0)}, [&](Value step, Values total) {
      complete(step);
      b.synchronise();
      start(b.add(step, ahead));
      return Values{b.sum(total[0], b.load("shared", b.at(slotOf(step), mirror, 16), 1))};
    });
    if (engine == Engine::Async)
      b.ptxIf(nullptr, "cp.async.wait_all;", {});
    for (int step = 0; step < ahead && engine == Engine::Tma; ++step)
      complete(b.add(b.steps, step));
    b.finish(total[0]);
  }

private:
  Value isLeader() { return b.equal(b.thread, 0); }
  Value slotOf(Value step) { return b.at(b.shared, b.rem(step, slots), bytes); }
  Value barrierOf(Value step) {
    return b.at(b.add(b.shared, slots * bytes), b.rem(step, slots), 8);
  }
  Values sources(Value step) {
    return piecesOf(b, b.at(b.input, chunkAt(b, step), bytes), threads, 2);
  }
  Values targets(Value step) { return piecesOf(b, slotOf(step), threads, 2); }

  void start(Value step) {
    if (engine == Engine::Async) {
      for (auto [to, from] : llvm::zip(targets(step), sources(step)))
        b.ptxIf(nullptr, "cp.async.cg.shared.global [$0], [$1], 16;", {to, from});
      NVVM::CpAsyncCommitGroupOp::create(b);
    } else if (engine == Engine::Tma) {
      b.when(isLeader(), [&] {
        b.ptxIf(nullptr, "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;",
                {barrierOf(step), b.i32(bytes)});
        b.ptxIf(nullptr,
                "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                "[$0], [$1, {0, $2}], [$3];",
                {slotOf(step), b.tensorMap, b.mul(chunkAt(b, step), bytes / lineBytes),
                 barrierOf(step)});
      });
    }
  }

  void complete(Value step) {
    if (engine == Engine::Loads)
      movePieces(b, "global.cg", sources(step), "shared", targets(step));
    else if (engine == Engine::Async)
      NVVM::CpAsyncWaitGroupOp::create(b, ahead - 1);
    else
      b.ptxIf(nullptr,
              "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [$0], $1; "
              "@!done bra again; }",
              {barrierOf(step), b.rem(b.div(step, slots), 2)});
  }

  Entry &b;
  Engine engine;
  int threads, bytes;
};

} // namespace

Kernel stageChunks(Engine engine, int threads, std::size_t inputBytes) {
  constexpr const char *names[] = {"loads", "async", "tma"};
  plan::Launch launch{.entry = concat("stage_", names[static_cast<int>(engine)], "_", threads),
                      .threadsPerBlock = threads,
                      .sharedBytes = Staging::slots * (32 * threads + 8)};
  if (engine == Engine::Tma)
    launch.arguments.emplace_back(plan::TensorMapArgument{
        .address = plan::Expr::variable("input"),
        .elementBytes = 4,
        .shape = {lineBytes / 4, static_cast<int64_t>(inputBytes / lineBytes)},
        .strideBytes = {lineBytes},
        .box = {lineBytes / 4, 32 * threads / lineBytes}});
  return Entry::define(launch, [=](Entry &b) { Staging(b, engine, threads).build(); });
}

} // namespace heddle::probe
