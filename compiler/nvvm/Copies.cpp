// Asynchronous copies between device memory and shared tiles, by TMA and by `cp.async`.

#include "compiler/analysis/Alignment.h"
#include "compiler/nvvm/Lowerings.h"
#include "compiler/nvvm/Matrices.h"
#include "compiler/nvvm/Scalars.h"
#include "compiler/nvvm/SharedTile.h"
#include "compiler/tiles/Scratch.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

namespace {

/// How TMA sees a shared tile: one box for each panel, of a map whose dimensions are the tile's
/// axes from the innermost out, and then the tensor's others.
class Box {
public:
  /// With `shares`, the box has only that part of the tile's outermost axis. It lies where the
  /// access says, or else at `corner`.
  Box(Launch &launch, const tile::Access &access, tile::SharedType type, int shares = 1,
      ValueRange corner = {});

  const Values &corner() const { return coordinates; }
  /// Moves the box along one of the tile's axes.
  void shift(StringAttr axis, Value distance);
  /// A map cannot be empty, so the box of an empty tensor must lie outside it.
  void avoidIfEmpty(Launch &launch);
  /// The operands of a panel's copy, the map and then the coordinates, and their text.
  Values operandsOf(int panel);
  std::string text(int first) const {
    return "[$" + std::to_string(first) + ", " + Thread::operandList(first + 1, dimensions.size()) +
           "]";
  }
  std::string rank() const { return std::to_string(dimensions.size()) + "d"; }

private:
  Thread &b;
  const tile::Access &access;
  SmallVector<int> dimensions;
  Values coordinates;
  Value map;
  int panelElements;
};

} // namespace

Box::Box(Launch &launch, const tile::Access &access, tile::SharedType type, int shares,
         ValueRange corner)
    : b(launch.b), access(access) {
  expr::TensorType tensor = access.type();
  int bits = storageBits(expr::dtypeOf(type)), perByte = std::max(8 / bits, 1);
  plan::TensorMapArgument description{.address = expr::addressOf(access.tensor),
                                      .elementBytes = std::max(bits / 8, 1),
                                      .swizzleBytes = type.isSwizzled() ? type.getPanelBytes() : 0};
  panelElements = type.getPanelBytes() / description.elementBytes;
  for (StringAttr axis : llvm::reverse(type.getNames()))
    dimensions.push_back(*access.dimensionOf(axis));
  for (int d : llvm::reverse(llvm::seq(tensor.getRank())))
    if (!llvm::is_contained(dimensions, d))
      dimensions.push_back(d);

  for (int d : dimensions) {
    const tile::Subscript &subscript = access.subscripts[d];
    bool isInnermost = d == dimensions.front();
    int64_t size = subscript.axis ? tile::findAxis(type, subscript.axis).size : 1;
    description.box.push_back(isInnermost
                                  ? panelElements
                                  : size * subscript.step /
                                        (subscript.axis == type.getNames().front() ? shares : 1));
    description.elementStrides.push_back(subscript.step);
    description.shape.push_back(max(ceilDiv(tensor.getSize(d), isInnermost ? perByte : 1), 1));
    if (!isInnermost)
      description.strideBytes.push_back(
          tensor.getSize(d) == 1 ? 16 : max(floorDiv(tensor.getStrideBits(d), 8), 16));
    if (!corner.empty()) {
      coordinates.push_back(corner[coordinates.size()]);
      continue;
    }
    Value base = convertElements(b, launch.scalarOf(subscript.base), expr::dtypeOf(subscript.base),
                                 DType::i32, false)
                     .front();
    coordinates.push_back(isInnermost ? b.make<LLVM::AShrOp>(base, llvm::Log2_32(perByte)) : base);
  }
  map = launch.tensorMap(description);
}

void Box::shift(StringAttr axis, Value distance) {
  int d = *access.dimensionOf(axis);
  Value &coordinate = coordinates[llvm::find(dimensions, d) - dimensions.begin()];
  coordinate = b.add(coordinate, b.mul(distance, access.subscripts[d].step));
}

void Box::avoidIfEmpty(Launch &launch) {
  constexpr int64_t highest = std::numeric_limits<int32_t>::max(), outside = -(1 << 20);
  plan::Expr shortest = 1;
  for (int d : dimensions)
    shortest = min(shortest, access.type().getSize(d));
  if (shortest != 1)
    coordinates.back() = b.make<LLVM::SMinOp>(
        coordinates.back(), launch.integer(shortest * (highest - outside) + outside, 32));
}

Values Box::operandsOf(int panel) {
  Values operands{map, b.add(coordinates.front(), panel * panelElements)};
  llvm::append_range(operands, llvm::drop_begin(coordinates));
  return operands;
}

static int panelsOf(tile::SharedType type) { return type.getRowBytes() / type.getPanelBytes(); }

void copyByTma(Launch &launch, tile::CopyOp op, Value barrier) {
  Thread &b = launch.b;
  tile::Access access = tile::Access::of(op);
  tile::SharedType type = op.getTarget().getType();
  int shares = llvm::popcount(op.getPeers()), panelBytes = type.getRows() * type.getPanelBytes();
  Box box(launch, access, type, shares);
  box.avoidIfEmpty(launch);
  Value target = launch.scalarOf(op.getTarget()), receivers;
  if (shares > 1) {
    // Peers differ only in these bits of their ranks, which number the shares.
    int bits = llvm::Log2_32(op.getPeers());
    Value rank = NVVM::ClusterId::create(b, b.getI32Type());
    Value share = b.shr(b.bitAnd(rank, bits), llvm::countr_zero<unsigned>(bits));
    receivers = b.resize(b.shl(b.i32(op.getPeers()), b.bitAnd(rank, ~bits)), 16);
    box.shift(type.getNames().front(), b.mul(share, type.getShape().front() / shares));
    target = b.add(target, b.mul(share, panelBytes / shares));
  }
  // On sm_120 a copy that might go to another block is a call into the driver's code.
  const char *space =
      shares == 1 && b.target.ptxVersion >= 86 ? ".shared::cta" : ".shared::cluster";
  for (int panel : llvm::seq(panelsOf(type))) {
    Values operands{b.add(target, panel * panelBytes), barrier};
    std::string qualifiers, options;
    for (auto [operand, qualifier] :
         {std::pair(receivers, ".multicast::cluster"),
          std::pair(launch.cachePolicyFor(access.tensor), ".L2::cache_hint")})
      if (operand) {
        qualifiers += qualifier;
        options += ", $" + std::to_string(operands.size());
        operands.push_back(operand);
      }
    std::string source = box.text(operands.size());
    operands.append(box.operandsOf(panel));
    b.ptxIf(nullptr,
            "cp.async.bulk.tensor." + box.rank() + space + ".global.mbarrier::complete_tx::bytes" +
                qualifiers + " [$0], " + source + ", [$1]" + options + ";",
            operands);
  }
}

static bool isGathered(const tile::Subscript &subscript) {
  return !tile::axesOf(subscript.base).empty();
}

bool needsThreads(tile::CopyOp op) {
  return llvm::any_of(tile::Access::of(op).subscripts, isGathered);
}

/// The threads copy the widest pieces that alignment allows, neighbouring lanes along a row.
void copyAsync(Launch &launch, tile::CopyOp op, int threads) {
  Thread &b = launch.b;
  tile::Access access = tile::Access::of(op);
  expr::TensorType tensor = access.type();
  tile::SharedType type = op.getTarget().getType();
  int contiguous = *access.dimensionOf(type.getNames().back());
  int piece =
      needsThreads(op) ? 16 : asyncPieceBytes(access.tensor, contiguous, launch.context.facts);

  int bits = storageBits(expr::dtypeOf(type)), lanes = std::gcd(type.getRowBytes(), 128) / piece,
      rowStep = threads / lanes;
  Value thread = b.rem(launch.thread, threads);
  Value ownRow = b.div(thread, lanes), ownByte = b.mul(b.rem(thread, lanes), piece);
  SharedTile shared(launch, type, launch.scalarOf(op.getTarget()));
  shared.from(ownRow, ownByte);
  auto wide = [&](Value value) { return b.resize(value, 64, /*isSigned=*/true); };
  auto subscriptOf = [&](int d) {
    Value base = access.subscripts[d].base;
    if (isGathered(access.subscripts[d]))
      return b.i32(0);
    return convertElements(b, launch.scalarOf(base), expr::dtypeOf(base), DType::i32, false)
        .front();
  };

  Value first = b.add(subscriptOf(contiguous), b.div(b.mul(ownByte, 8), bits));
  Value length = launch.integer(tensor.getSize(contiguous), 32);
  Value policy = launch.cachePolicyFor(access.tensor);
  auto strideOf = [&](int d) { return launch.integer(floorDiv(tensor.getStrideBits(d), 8), 64); };

  // A row's number is the thread's part plus a constant with no bit in common, and so is its
  // address.
  SmallVector<tile::Axis> rows(llvm::drop_end(tile::axesOf(type)));
  auto distancesAt = [&](Value number) {
    Values distances(tensor.getRank(), b.i32(0));
    for (tile::Axis axis : llvm::reverse(rows)) {
      if (std::optional<int> d = access.dimensionOf(axis.name))
        distances[*d] = b.mul(axis == rows.front() ? number : b.rem(number, axis.size),
                              access.subscripts[*d].step);
      number = b.div(number, axis.size);
    }
    return distances;
  };
  auto others =
      llvm::filter_to_vector(llvm::seq(tensor.getRank()), [&](int d) { return d != contiguous; });
  Values subscripts = distancesAt(ownRow);
  Value start = b.add(launch.integer(expr::addressOf(access.tensor), 64),
                      b.make<LLVM::AShrOp>(b.mul(wide(first), bits), 3));
  for (int d : others) {
    subscripts[d] = b.add(subscripts[d], subscriptOf(d));
    start = b.add(start, b.mul(wide(subscripts[d]), strideOf(d)));
  }
  // Or LLVM would keep a pointer for each row, and advance them all at each step.
  start = b.ptx("", Thread::Effect::None, {}, start, {}).front();

  for (int row = 0; row < type.getRows(); row += rowStep) {
    Value hasRow = row + rowStep > type.getRows() ? b.below(ownRow, type.getRows() - row) : nullptr;
    Value isInside, address = start;
    Values distances = distancesAt(b.i32(row));
    for (int d : others) {
      if (isGathered(access.subscripts[d]))
        distances[d] = launch.valuesOf(access.subscripts[d].base)[row / rowStep];
      address = b.add(address, b.mul(wide(distances[d]), strideOf(d)));
      if (!access.subscripts[d].isInside)
        isInside = b.both(isInside, b.below(b.add(subscripts[d], distances[d]),
                                            launch.integer(tensor.getSize(d), 32)));
    }
    for (int byte = 0; byte < type.getRowBytes(); byte += piece * lanes) {
      // What is not read is filled with zeros.
      Value bytes = b.i32(piece), column = b.add(first, byte * 8 / bits), isRead = isInside;
      if (!access.subscripts[contiguous].isInside) {
        isRead = b.both(isRead, b.below(column, length));
        bytes = b.div(
            b.add(b.mul(b.make<LLVM::UMinOp>(b.sub(length, column), 8 * piece / bits), bits), 7),
            8);
      }
      SharedAddress target = shared.at(row, byte);
      Values operands{b.add(target.base, target.offset), b.add(address, byte),
                      isRead ? b.select(isRead, bytes, b.i32(0)) : bytes};
      if (policy)
        operands.push_back(policy);
      b.ptxIf(hasRow,
              concat(piece == 16 ? "cp.async.cg" : "cp.async.ca", ".shared.global",
                     policy ? ".L2::cache_hint" : "", " [$0], [$1], ", piece,
                     policy ? ", $2, $3;" : ", $2;"),
              operands);
    }
  }
}

static MatrixBlocks blocksOf(Launch &launch, tile::StoreOp op) {
  MatrixBlocks blocks{.run = 2};
  for (tile::Axis axis : tile::axesOf(*op.getShape())) {
    if (launch.op.getLayout(axis.name).getThreadMask() % 4 == 3 && !blocks.across)
      blocks.across = axis;
    else
      blocks.rows.push_back(tile::findAxis(op.getValue().getType(), axis.name));
  }
  return blocks;
}

static void writeRows(Launch &launch, tile::StoreOp op, const MatrixBlocks &blocks, int row,
                      SharedTile shared) {
  Fragment fragment = launch.fragmentOf(op.getValue().getType());
  auto pick = [&](ArrayRef<int> positions) {
    return llvm::map_to_vector(positions, [&](int position) {
      Value value = launch.valuesOf(op.getValue())[position];
      return value.getType().isInteger(1) ? launch.b.resize(value, 8) : value;
    });
  };
  auto type = cast<tile::SharedType>(*op.getShape());
  if (storageBits(expr::dtypeOf(type)) == 16 && blocks.across.size % 16 == 0) {
    shared.fromMatrixLanes(blocks.rows);
    for (int column = 0; column < blocks.across.size; column += 16)
      shared.storeMatrices(blocks.offsetsAt(row, column),
                           launch.b.pack(pick(blocks.elementsOf(fragment, row, column))));
    return;
  }
  shared.fromLayouts();
  int width = type.getNames().back() == blocks.across.name ? blocks.run : 1;
  for (int column = 0; column < blocks.across.size; column += 8)
    for (int half : {0, 8})
      for (int i = 0; i < blocks.run; i += width) {
        SmallVector<int> positions = blocks.elementsOf(fragment, row + half, column, 1);
        launch.storeShared(shared.at(blocks.offsetsAt(row + half, column + i)),
                           pick(ArrayRef(positions).slice(i, width)));
      }
}

Value bufferOf(Launch &launch, tile::StoreOp op, Value warp, Value turn) {
  Thread &b = launch.b;
  Value slot = b.add(b.mul(warp, *op.getBuffers()), b.rem(turn, *op.getBuffers()));
  return b.add(launch.sharedAddress(*op.getScratch()), b.mul(slot, storeBufferBytes(launch.op)));
}

Values fillBuffer(Launch &launch, tile::StoreOp op, Value buffer, int row) {
  Thread &b = launch.b;
  auto type = cast<tile::SharedType>(*op.getShape());
  MatrixBlocks blocks = blocksOf(launch, op);
  writeRows(launch, op, blocks, row, SharedTile(launch, type, buffer));

  tile::Access access = tile::Access::of(op);
  Box box(launch, access, type);
  Value firstThread =
      b.rem(b.mul(launch.warp(), tile::lanesPerWarp), llvm::PowerOf2Ceil(launch.groupThreads()));
  Offsets offsets = offsetsOfRow(blocks.rows, row);
  for (tile::Axis axis : blocks.rows)
    box.shift(axis.name, b.add(launch.positionAlong(axis.name, firstThread), offsets[axis.name]));
  box.shift(blocks.across.name, launch.positionAlong(blocks.across.name, firstThread));
  return box.corner();
}

void sendBuffer(Launch &launch, tile::StoreOp op, Value buffer, ValueRange corner, Value isSender) {
  Thread &b = launch.b;
  auto type = cast<tile::SharedType>(*op.getShape());
  tile::Access access = tile::Access::of(op);
  Box box(launch, access, type, /*shares=*/1, corner);
  for (int panel : llvm::seq(panelsOf(type))) {
    Values operands{b.add(buffer, panel * type.getRows() * type.getPanelBytes())};
    operands.append(box.operandsOf(panel));
    b.ptxIf(isSender,
            concat(op.getAdds() ? "cp.reduce" : "cp", ".async.bulk.tensor.", box.rank(),
                   ".global.shared::cta", op.getAdds() ? ".add" : "", ".bulk_group ", box.text(1),
                   ", [$0];"),
            operands);
  }
}

void storeByTma(Launch &launch, tile::StoreOp op, Value turn) {
  Thread &b = launch.b;
  Value isLeader = b.equal(launch.lane(), 0);
  for (int row : blocksOf(launch, op).firstRows(launch.op)) {
    Value count = b.get(turn), buffer = bufferOf(launch, op, launch.warp(), count);
    b.set(turn, b.add(count, 1));
    b.ptxIf(isLeader, concat("cp.async.bulk.wait_group.read ", *op.getBuffers() - 1, ";"), {});
    launch.synchroniseWarp();
    Values corner = fillBuffer(launch, op, buffer, row);
    launch.fenceAsyncProxy();
    launch.synchroniseWarp();
    sendBuffer(launch, op, buffer, corner, isLeader);
    b.ptxIf(isLeader, "cp.async.bulk.commit_group;", {});
  }
}

} // namespace heddle::compiler
