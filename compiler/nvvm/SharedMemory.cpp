// Moves register tiles out of, and through, shared memory.

#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Matrices.h"
#include "compiler/nvvm/SharedTile.h"
#include "compiler/tiles/Scratch.h"

namespace heddle::compiler {

/// The blocks of a tile whose layout is that of a product's A, if `ldmatrix` can read it.
static std::optional<MatrixBlocks> findBlocks(Launch &launch, tile::SharedType type) {
  int bits = storageBits(expr::dtypeOf(type));
  MatrixBlocks blocks{.run = 32 / bits};
  for (tile::Axis axis : tile::axesOf(type)) {
    bool isAcross = launch.op.getLayout(axis.name).getThreadMask() == 3;
    (isAcross ? blocks.across : blocks.rows.emplace_back()) = axis;
  }
  bool isReadable = bits >= 8 && blocks.across &&
                    launch.op.getLayout(blocks.across.name).getRun() == blocks.run &&
                    (bits == 16 || blocks.across.name == type.getNames().back());
  return isReadable ? std::optional(blocks) : std::nullopt;
}

void lower(Launch &launch, tile::FetchOp op) {
  Thread &b = launch.b;
  tile::SharedType type = op.getInput().getType();
  DType dtype = expr::dtypeOf(type);
  Type element = b.memoryType(dtype);
  SharedTile shared(launch, type, launch.scalarOf(op.getInput()));
  Fragment fragment = launch.fragmentOf(op.getType());
  Values elements(fragment.size());
  auto keep = [&](ArrayRef<int> positions, ValueRange loaded) {
    for (auto [position, value] : llvm::zip(positions, loaded))
      elements[position] =
          dtype == DType::boolean ? b.compare(LLVM::ICmpPredicate::ne, value, 0) : value;
  };

  StringAttr contiguous = type.getNames().back();
  int bits = storageBits(dtype), run = launch.op.getLayout(contiguous).getRun();
  tile::Axis rows = tile::axesOf(type).front();
  if (int repeat = tile::findAxis(op.getType(), rows.name).size / rows.size; repeat > 1) {
    shared.from(b.div(launch.positionAlong(rows.name), repeat),
                b.mul(launch.positionAlong(contiguous), bits / 8));
    fragment.forEachRun(contiguous, 1, [&](Offsets at, ArrayRef<int> positions) {
      at[rows.name] /= repeat;
      keep(positions, launch.loadShared(shared.at(at), element));
    });
  } else if (std::optional<MatrixBlocks> blocks = findBlocks(launch, type)) {
    shared.fromMatrixLanes(blocks->rows);
    for (int row : blocks->firstRows(launch.op))
      for (int column = 0; column < blocks->across.size; column += 8 * blocks->run)
        keep(blocks->elementsOf(fragment, row, column),
             b.unpack(shared.loadMatrices(blocks->offsetsAt(row, column)), element));
  } else if (bits >= 8) {
    shared.fromLayouts();
    int width = std::gcd(run, 128 / bits);
    fragment.forEachRun(contiguous, width, [&](const Offsets &at, ArrayRef<int> positions) {
      keep(positions, launch.loadShared(shared.at(at), element, width));
    });
  } else if (bits == 4 && run == 2 && type.getRank() == 2 &&
             launch.op.getLayout(contiguous).getThreadMask() == 3) {
    // The four lanes of a row share each word, so they all read 16 bytes and take a byte of each.
    shared.from(launch.positionAlong(type.getNames().front()), b.i32(0));
    Value ownByte = b.bitOr(b.rem(launch.thread, 4), 0x4440);
    fragment.forEachRun(contiguous, 2, [&](Offsets at, ArrayRef<int> positions) {
      int column = at[contiguous] % 32;
      at[contiguous] -= column;
      Value word = launch.loadShared(shared.at(at), b.getI32Type(), 4)[column / 8];
      // One multiplication puts the two at the feet of a word's halves, where a pair wants them.
      // LLVM must not see it, or it would take the first from the byte again.
      Value halves = b.ptx("prmt.b32 $0, $1, 0, $2; mul.lo.u32 $0, $0, 0x1001;",
                           Thread::Effect::None, b.getI32Type(), {}, {word, ownByte})
                         .front();
      for (auto [i, position] : llvm::enumerate(positions)) {
        Value top = b.shl(halves, 28 - 16 * i);
        keep(position,
             b.resize(dtype == DType::i4 ? b.make<LLVM::AShrOp>(top, 28) : b.shr(top, 28), 8));
      }
    });
  } else {
    shared.fromLayouts();
    Value within = b.resize(b.mul(b.rem(launch.positionAlong(contiguous), 8 / bits), bits), 8);
    fragment.forEachRun(contiguous, 1, [&](const Offsets &at, ArrayRef<int> positions) {
      Value byte = launch.loadShared(shared.at(at), element).front();
      Value top = b.shl(
          byte, b.sub(b.constant(element, 8 - bits - at.lookup(contiguous) * bits % 8), within));
      keep(positions,
           dtype == DType::i4 ? b.make<LLVM::AShrOp>(top, 8 - bits) : b.shr(top, 8 - bits));
    });
  }
  launch.define(op, elements);
}

void writeTile(Launch &launch, tile::PutOp op) {
  tile::SharedType type = op.getType();
  Value start = launch.sharedAddress(*op.getScratch());
  SharedTile shared(launch, type, start);
  Fragment fragment = launch.fragmentOf(op.getInput().getType());
  auto pick = [&](ArrayRef<int> positions) {
    return llvm::map_to_vector(positions, [&](int i) { return launch.valuesOf(op.getInput())[i]; });
  };
  StringAttr contiguous = type.getNames().back();
  int width =
      std::gcd(launch.op.getLayout(contiguous).getRun(), 128 / storageBits(expr::dtypeOf(type)));
  std::optional<MatrixBlocks> blocks = findBlocks(launch, type);
  launch.b.when(launch.isFirstAmongCopies(fragment.ownerBits()), [&] {
    if (blocks && blocks->run == 2 && launch.b.target.hasTma) {
      shared.fromMatrixLanes(blocks->rows);
      for (int row : blocks->firstRows(launch.op))
        for (int column = 0; column < blocks->across.size; column += 16)
          shared.storeMatrices(blocks->offsetsAt(row, column),
                               launch.b.pack(pick(blocks->elementsOf(fragment, row, column))));
      return;
    }
    shared.fromLayouts();
    fragment.forEachRun(contiguous, width, [&](const Offsets &at, ArrayRef<int> positions) {
      launch.storeShared(shared.at(at), pick(positions));
    });
  });
  launch.define(op, {start});
}

void lower(Launch &launch, tile::PutOp op) {
  launch.synchroniseGroup();
  writeTile(launch, op);
  if (launch.b.target.find(MatrixUnit::Kind::Wgmma))
    launch.fenceAsyncProxy();
  launch.synchroniseGroup();
}

void lower(Launch &launch, tile::RenameOp op) {
  Thread &b = launch.b;
  RenameScratch scratch(op);
  DType dtype = expr::dtypeOf(op.getType());
  Value start = launch.sharedAddress(*op.getScratch());
  if (launch.op.getConsumers() > 1)
    start = b.add(start, b.mul(b.div(launch.warp(), launch.op.getWarps()), scratch.bytes()));
  // Visits each run of a tile whose axes, in the input's order, have these names.
  auto forEachRun = [&](Type type, ArrayRef<StringAttr> names,
                        function_ref<void(SharedAddress, ArrayRef<int>)> visit) {
    Value base = start;
    SmallVector<int> strides(names.size());
    int stride = scratch.elementBytes;
    for (int axis : scratch.order) {
      base = b.add(base, b.mul(launch.positionAlong(names[axis]), strides[axis] = stride));
      stride *= axis == scratch.order[0] ? scratch.pitch : tile::findAxis(type, names[axis]).size;
    }
    StringAttr innermost = names[scratch.order[0]];
    int width = scratch.movesRuns
                    ? std::gcd(launch.op.getLayout(innermost).getRun(), 16 / scratch.elementBytes)
                    : 1;
    launch.fragmentOf(type).forEachRun(innermost, width, [&](const Offsets &at, ArrayRef<int> run) {
      int offset = 0;
      for (auto [name, bytes] : llvm::zip(names, strides))
        offset += at.lookup(name) * bytes;
      visit({base, offset}, run);
    });
  };
  auto synchronise = [&] {
    scratch.staysInWarp ? launch.synchroniseWarp() : launch.synchroniseGroup();
  };

  tile::RegistersType input = op.getInput().getType();
  b.when(launch.isFirstAmongCopies(launch.fragmentOf(input).ownerBits()), [&] {
    forEachRun(input, input.getNames(), [&](SharedAddress address, ArrayRef<int> run) {
      launch.storeShared(address, llvm::map_to_vector(run, [&](int element) {
                           Value value = launch.valuesOf(op.getInput())[element];
                           return dtype == DType::boolean ? b.resize(value, 8) : value;
                         }));
    });
  });
  synchronise();
  Values elements(launch.fragmentOf(op.getType()).size());
  forEachRun(op.getType(), llvm::to_vector(op.getNames().getAsRange<StringAttr>()),
             [&](SharedAddress address, ArrayRef<int> run) {
               for (auto [element, value] :
                    llvm::zip(run, launch.loadShared(address, b.memoryType(dtype), run.size())))
                 elements[element] = dtype == DType::boolean ? b.resize(value, 1) : value;
             });
  if (scratch.movesRuns || op->getParentOfType<mlir::scf::ForOp>())
    synchronise();
  launch.define(op, elements);
}

} // namespace heddle::compiler
