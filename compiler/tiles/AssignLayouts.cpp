// Gives each axis a layout. Products fix the layouts of their axes; all others are spread so that
// neighbouring threads touch neighbouring memory. Then each access gets the widest vector that its
// layout and its alignment allow.

#include "compiler/analysis/Alignment.h"
#include "compiler/mapping/Orientation.h"
#include "compiler/mapping/Resources.h"
#include "compiler/tiles/Passes.h"

namespace heddle::compiler {

using namespace tile;
using Digits = SmallVector<Digit>;

namespace {

class LayoutAssigner {
public:
  LayoutAssigner(LaunchOp launch, Context &context)
      : launch(launch), facts(context.facts), target(context.target) {}
  void run();

private:
  struct Use {
    Access access;
    Type tile;
    bool isLoad = false;
  };

  void assign(Axis axis, Digits digits);
  void assignRows(ArrayRef<Axis> rows, Digits digits);
  void anchorOn(DotOp dot, int columnWarps);
  int alignedWidth(const Access &access, StringAttr axis, int most);
  int groupWidth(const Access &access, int run);
  int storedWidth(const Access &access, int most);
  void turn(RenameOp rename, StoreOp store);
  int runFor(Axis axis, int64_t points);
  void spread(Axis axis, int run, int64_t mostThreads);
  void anchorOn(const Use &use);
  template <typename Op>
  void widen(Op op);

  LaunchOp launch;
  Facts &facts;
  const Target &target;
  llvm::SetVector<Type> tiles;
  SmallVector<Use> uses;
  DenseSet<StringAttr> reduced;
  DenseMap<StringAttr, LayoutAttr> layouts;
  /// A form that lays out its own axes gives each thread a block of neighbours, so what lies beside
  /// a single element is wanted too.
  bool readsBlocks = false;
};

} // namespace

/// Completes the digits with one of registers, unless the axis has a layout already.
void LayoutAssigner::assign(Axis axis, Digits digits) {
  int size = LayoutAttr::get(launch.getContext(), digits).getSize();
  digits.push_back({static_cast<int>(axis.size / size)});
  llvm::erase_if(digits, [](Digit digit) { return digit.radix == 1; });
  layouts.try_emplace(axis.name, LayoutAttr::get(launch.getContext(), digits));
}

/// Deals the digits of a row's number out to the axes that make it up.
void LayoutAssigner::assignRows(ArrayRef<Axis> rows, Digits digits) {
  Digit *next = digits.begin();
  for (Axis axis : llvm::reverse(rows)) {
    Digits own;
    for (int left = axis.size; left > 1;) {
      int radix = std::gcd(left, next->radix);
      own.push_back({radix, next->threadStride});
      left /= radix;
      *next = {next->radix / radix, next->threadStride * radix};
      next += next->radix == 1;
    }
    assign(axis, own);
  }
}

void LayoutAssigner::anchorOn(DotOp dot, int columnWarps) {
  int warps = launch.getWarps(), rows = 1;
  for (Axis axis : dot.getRowAxes())
    rows *= axis.size;
  for (Value kept : {dot.getKeptA(), dot.getKeptB()})
    if (kept)
      assign(axesOf(kept).front(), {{lanesPerWarp, 1}});
  if (dot.getUnit() == Unit::Fma) {
    // A thread takes 4 neighbours where they are contiguous, and else 4 steps of the sum at once.
    auto runOf = [&](Value operand) {
      return axesOf(operand).back() == dot.getDepthAxis() ? 1 : 4;
    };
    assign(dot.getRowAxes().front(), {{runOf(dot.getA())}, {4, 8}, {warps / 2, 64}});
    assign(dot.getColumnAxis(), {{runOf(dot.getB())}, {8, 1}, {2, 32}});
    return;
  }
  // Warpgroups that the rows leave over share out a result that is wide or is only stored, and
  // repeat another.
  if (int groups = 16 * warps / rows; dot.getUnit() == Unit::Wgmma && groups > 1) {
    warps /= groups;
    if (int columns = dot.getColumnAxis().size;
        columns > widestTile || llvm::all_of(dot->getUsers(), llvm::IsaPred<StoreOp>))
      assign(dot.getColumnAxis(), {{2}, {4, 1}, {columns / groups / 8}, {groups, 32 * warps}});
  }
  int rowWarps = warps / columnWarps, repeats = rows / (16 * rowWarps);
  if (dot.getUnit() == Unit::Wgmma)
    assignRows(dot.getRowAxes(),
               {{8, 4}, {2}, {warpsPerGroup, 32}, {repeats}, {warps / warpsPerGroup, 128}});
  else
    assignRows(dot.getRowAxes(), {{8, 4}, {2}, {repeats}, {rowWarps, 32}});
  assign(dot.getColumnAxis(), columnWarps == 1
                                  ? Digits{{2}, {4, 1}}
                                  : Digits{{2}, {4, 1}, {2}, {columnWarps, 32 * rowWarps}});
  int bits = storageBits(expr::dtypeOf(dot.getB()));
  assign(dot.getDepthAxis(), {{std::max(32 / bits, 1)}, {4, 1}});
}

/// How many elements along `axis` the access can move at once, as far as memory is concerned.
int LayoutAssigner::alignedWidth(const Access &access, StringAttr axis, int most) {
  std::optional<int> d = access.contiguousDimension();
  if (!d || d != unitDimension(access.type()) || access.subscripts[*d].axis != axis ||
      access.type().isEncoded())
    return 1;
  for (auto [other, subscript] : llvm::enumerate(access.subscripts))
    if (findAxis(subscript.base.getType(), axis) || (subscript.axis == axis && other != size_t(*d)))
      return 1;
  int bytes = storageBits(expr::dtypeOf(access.type().getElementType())) / 8;
  int width = std::gcd(most, 16 / bytes);
  // Each question can split the calls into more variants, so only images are asked about narrower
  // widths: their sizes seldom change from call to call.
  auto isAligned = [&](int candidate) {
    return isMultiple(access.subscripts[*d].base, candidate, facts) &&
           areRowsAligned(access.tensor, *d, candidate * bytes, facts);
  };
  while (width > 1 && !isAligned(width))
    width = expr::declarationOf(access.tensor).getType().getRank() > 3 ? width / 2 : 1;
  return width;
}

/// A load that is shifted or strided can still read whole aligned groups and pick from them. This
/// is their width, for threads that have `run` neighbouring positions each.
int LayoutAssigner::groupWidth(const Access &access, int run) {
  int longestStep = readsBlocks ? 16 : 2;
  std::optional<int> d = unitDimension(access.type());
  if (!d || access.type().isEncoded())
    return 1;
  const Subscript &subscript = access.subscripts[*d];
  if (subscript.step > longestStep || (!subscript.axis && !readsBlocks))
    return 1;
  for (auto [other, beside] : llvm::enumerate(access.subscripts))
    if (subscript.axis && (findAxis(beside.base.getType(), subscript.axis) ||
                           (beside.axis == subscript.axis && other != size_t(*d))))
      return 1;
  int bytes = storageBits(expr::dtypeOf(access.type().getElementType())) / 8;
  Value root = splitShift(subscript.base).first;
  auto isAligned = [&](int width) {
    return (!root || isMultiple(root, width, facts)) &&
           facts.divides(width, access.type().getSize(*d)) &&
           areRowsAligned(access.tensor, *d, width * bytes, facts);
  };
  int width = std::gcd(subscript.axis ? run * subscript.step : 0, 16 / bytes);
  while (width > 1 && !isAligned(width))
    width = readsBlocks ? width / 2 : 1;
  return width;
}

/// How many neighbours a store can move at once, also where its subscripts are the digits of a
/// position.
int LayoutAssigner::storedWidth(const Access &access, int most) {
  std::optional<int> d = unitDimension(access.type());
  StringAttr axis = d ? access.axisAlong(*d) : nullptr;
  int bytes = storageBits(expr::dtypeOf(access.type().getElementType())) / 8;
  auto isRun = [&](int width) {
    for (auto [other, subscript] : llvm::enumerate(access.subscripts))
      if (other != size_t(*d)
              ? subscript.axis == axis || !staysInRuns(subscript.base, axis, width, facts)
          : subscript.axis ? subscript.step != 1 || findAxis(subscript.base.getType(), axis) ||
                                 !isMultiple(subscript.base, width, facts)
                           : !countsInRuns(subscript.base, axis, width, facts))
        return false;
    return facts.divides(width, access.type().getSize(*d)) &&
           areRowsAligned(access.tensor, *d, width * bytes, facts);
  };
  int width = axis ? std::gcd(most, 16 / bytes) : 1;
  while (width > 1 && !isRun(width))
    width /= 2;
  return width;
}

/// Lays out what a product stores through shared memory. Lanes go along the densest axis first. If
/// that lies within a warp, only lanes change places; else warps do too.
void LayoutAssigner::turn(RenameOp rename, StoreOp store) {
  Access access = Access::of(store);
  int d = *densestDimension(access.type(), facts, [&](int d) {
    return access.axisAlong(d) || !axesOf(access.subscripts[d].base).empty();
  });
  StringAttr densest = access.axisAlong(d);
  auto rankOf = [&](StringAttr name) {
    return name == densest ? 0 : findAxis(access.subscripts[d].base.getType(), name) ? 1 : 2;
  };
  SmallVector<std::pair<StringAttr, LayoutAttr>> axes;
  int mask = 0;
  for (auto [from, to] :
       llvm::zip(axesOf(rename.getInput()), rename.getNames().getAsRange<StringAttr>())) {
    assign(from, {});
    axes.emplace_back(to, layouts[from.name]);
    mask |= rankOf(to) < 2 ? layouts[from.name].getThreadMask() : 0;
  }
  llvm::stable_sort(axes, [&](auto &x, auto &y) { return rankOf(x.first) < rankOf(y.first); });
  int threads = launch.getWarps() * lanesPerWarp;
  int moving = mask < lanesPerWarp            ? lanesPerWarp
               : llvm::isPowerOf2_32(threads) ? threads
                                              : threadsPerGroup;
  int next = 1;
  for (auto [name, old] : axes) {
    ArrayRef<Digit> low =
        old.getDigits().take_until([&](Digit digit) { return digit.threadStride >= moving; });
    int size = LayoutAttr::get(launch.getContext(), low).getSize();
    // Each thread must still have something to store.
    int share = std::max<int>(rename.getType().getNumElements() / threads, 1);
    int run = name == densest ? storedWidth(access, std::gcd(size, share)) : 1;
    int lanes = std::gcd(size / run, moving / next);
    Digits digits{{run}, {lanes, next}, {size / run / lanes}};
    next *= lanes;
    llvm::append_range(digits, old.getDigits().drop_front(low.size()));
    assign(findAxis(rename.getType(), name), digits);
  }
  store.setWidth(densest ? storedWidth(access, layouts[densest].getRun()) : 1);
}

int LayoutAssigner::runFor(Axis axis, int64_t points) {
  int most = std::gcd<int64_t>(axis.size, llvm::bit_floor<uint64_t>(std::max<int64_t>(
                                              points / (launch.getWarps() * lanesPerWarp), 1)));
  int run = 1;
  bool hasUnaligned = false;
  for (const Use &use : uses) {
    std::optional<int> d = unitDimension(use.access.type());
    if (!d || use.access.subscripts[*d].axis != axis.name)
      continue;
    int width = alignedWidth(use.access, axis.name, most), step = use.access.subscripts[*d].step;
    if (width == 1 && use.isLoad)
      width = std::max(groupWidth(use.access, most) / step, 1);
    run = std::max(run, width);
    hasUnaligned |= width == 1 && step == 1 &&
                    cast<RegistersType>(use.tile).getNumElements() == points &&
                    !use.access.type().isEncoded();
  }
  // Single elements coalesce only if a thread's neighbours are few.
  return hasUnaligned ? std::min(run, 2) : run;
}

/// Gives an axis the lowest bits of the thread's number that no axis beside it in a tile has.
void LayoutAssigner::spread(Axis axis, int run, int64_t mostThreads) {
  if (layouts.contains(axis.name))
    return;
  int taken = 0;
  for (Type tile : tiles)
    if (findAxis(tile, axis.name))
      for (Axis other : axesOf(tile))
        taken |= layouts.contains(other.name) ? layouts[other.name].getThreadMask() : 0;
  Digits digits{{run}};
  int64_t left = axis.size / run;
  for (int bit = 1; bit < int(launch.getWarps()) * lanesPerWarp && left % 2 == 0 && mostThreads > 1;
       bit *= 2) {
    if (taken & bit)
      continue;
    if (digits.back().threadStride * digits.back().radix == bit)
      digits.back().radix *= 2;
    else
      digits.push_back({2, bit});
    left /= 2;
    mostThreads /= 2;
  }
  assign(axis, digits);
}

void LayoutAssigner::anchorOn(const Use &use) {
  int threads = launch.getWarps() * lanesPerWarp;
  auto isAlong = [&](int d) { return use.access.subscripts[d].axis != nullptr; };
  std::optional<int> d = densestDimension(use.access.type(), facts, isAlong);
  if (!d)
    return;
  Axis densest = findAxis(use.tile, use.access.subscripts[*d].axis);
  // A reduction is cheapest within few threads, so the other axes take all that they can.
  int64_t others = 1;
  for (Axis axis : axesOf(use.tile))
    if (axis != densest && reduced.contains(densest.name) && !reduced.contains(axis.name))
      others *= axis.size;
  if (!layouts.contains(densest.name))
    spread(densest, runFor(densest, cast<RegistersType>(use.tile).getNumElements()),
           std::max<int64_t>(threads / others, 8));
  for (Axis axis : axesOf(use.tile))
    spread(axis, 1, threads);
}

template <typename Op>
void LayoutAssigner::widen(Op op) {
  Access access = Access::of(op);
  std::optional<int> d = access.contiguousDimension();
  if (!d)
    return;
  StringAttr axis = access.subscripts[*d].axis;
  int width = alignedWidth(access, axis, layouts[axis].getRun());
  plan::Expr size = access.type().getSize(*d);
  if (width == 1)
    return;
  op.setWidth(width);
  // A vector's length is left open, or lengths that differ by 1 would each need their own code.
  op.setRagged(!access.subscripts[*d].isInside && size.knownDivisor() % width &&
               (access.type().getRank() == 1 || !facts.divides(width, size)));
}

void LayoutAssigner::run() {
  readsBlocks = launch.getLayouts().has_value();
  if (readsBlocks)
    for (mlir::NamedAttribute given : launch.getLayoutsAttr())
      layouts[given.getName()] = cast<LayoutAttr>(given.getValue());
  launch.walk([&](Operation *op) {
    for (Type type : op->getResultTypes())
      if (isa<RegistersType>(type))
        tiles.insert(type);
    if (auto load = dyn_cast<LoadOp>(op); load && isa<RegistersType>(load.getType()))
      uses.push_back({Access::of(load), load.getType(), true});
    if (auto store = dyn_cast<StoreOp>(op); store && isa<RegistersType>(store.getValue().getType()))
      uses.push_back({Access::of(store), store.getValue().getType()});
    if (auto reduce = dyn_cast<ReduceOp>(op))
      reduced.insert(reduce.getAxisAttr());
  });

  // Warps side by side read less of B, but could not hand a result on as an operand.
  auto dots = collect<DotOp>(launch);
  bool hasColumnWarps = reduced.empty() && llvm::all_of(dots, [](DotOp dot) {
                          return dot.getUnit() == Unit::Mma &&
                                 isa<SharedType>(dot.getA().getType()) &&
                                 dot.getColumnAxis().size % 32 == 0;
                        });
  for (DotOp dot : dots)
    anchorOn(dot, hasColumnWarps ? 2 : 1);
  for (StageOp stage : collect<StageOp>(launch))
    for (const Subscript &subscript : Access::of(stage).subscripts)
      for (Axis axis : axesOf(subscript.base))
        assign(axis, {gatheredRows(stage.getType().getRowBytes(), launch.getWarps(), target)});
  for (PutOp put : collect<PutOp>(launch)) {
    spread(axesOf(put.getType()).back(), 128 / storageBits(expr::dtypeOf(put.getType())),
           lanesPerWarp / 2);
  }
  for (SliceOp slice : collect<SliceOp>(launch)) {
    Axis part = findAxis(slice.getType(), slice.getPartAttr());
    Digits digits(layouts[slice.getAxisAttr()].getDigits());
    while (!digits.empty() && !digits.back().threadStride)
      digits.pop_back();
    assign(part, digits);
  }

  DenseSet<Operation *> turned;
  for (StoreOp store : collect<StoreOp>(launch))
    if (auto rename = store.getValue().getDefiningOp<RenameOp>(); rename && !dots.empty()) {
      turn(rename, store);
      turned.insert(store);
    }

  auto weight = [](const Use &use) {
    // The L1 forgives scattered loads, and nothing forgives scattered stores.
    return std::tuple(axesOf(use.tile).size(), cast<RegistersType>(use.tile).getNumElements(),
                      !use.isLoad);
  };
  llvm::stable_sort(uses, [&](const Use &a, const Use &b) { return weight(a) > weight(b); });
  for (const Use &use : uses)
    anchorOn(use);
  for (Type tile : tiles)
    for (Axis axis : axesOf(tile))
      if (axis.size != Axis::partial)
        spread(axis, 1, launch.getWarps() * lanesPerWarp);

  launch.walk([&](Operation *op) {
    if (!turned.contains(op))
      TypeSwitch<Operation *>(op).Case<LoadOp, StoreOp>([&](auto access) { widen(access); });
    auto load = dyn_cast<LoadOp>(op);
    std::optional<int> d = load ? unitDimension(load.getTensor().getType()) : std::nullopt;
    if (d && load.getWidth() == 1) {
      StringAttr axis = Access::of(load).subscripts[*d].axis;
      if (int width = groupWidth(Access::of(load), axis ? layouts[axis].getRun() : 1); width > 1)
        load.setWidth(width);
    }
  });
  mlir::NamedAttrList named;
  for (auto [name, layout] : layouts)
    named.append(name, layout);
  launch.setLayoutsAttr(named.getDictionary(launch.getContext()));
}

void assignLayouts(expr::KernelOp kernel, Context &context) {
  for (auto launch : kernel.getOps<LaunchOp>())
    LayoutAssigner(launch, context).run();
}

} // namespace heddle::compiler
