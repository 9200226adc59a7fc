// Loads and stores between device memory and registers. Each is predicated on its subscripts being
// in range, unless they are known to be, so no program can reach outside its tensors.

#include "compiler/analysis/Alignment.h"
#include "compiler/nvvm/Lowerings.h"
#include "runtime/plan/Message.h"

#include <set>

namespace heddle::compiler {

using Effect = Thread::Effect;

namespace {

/// The addresses of a thread's elements. They share one base, computed once.
class Addresses {
public:
  struct Place {
    /// Without the last dimension, if the tensor is packed or sparse.
    Value address;
    /// Null if it always is.
    Value isInside;
    Value lastSubscript;
  };

  Addresses(Launch &launch, const tile::Access &access);
  /// What an element adds to each subscript: a constant, and which element of a gathered base.
  using Position = SmallVector<std::pair<int, int>>;
  Position positionOf(const Offsets &offsets) const;
  Place at(const Position &position);
  /// Whether the last run of this thread ends within the tensor, along the contiguous dimension.
  Value endsInside();

private:
  Value advance(Value address, Value subscript, int dimension);

  Launch &launch;
  Thread &b;
  const tile::Access &access;
  expr::TensorType type;
  Value base;
  /// For each dimension: the subscript at offset 0, without its constant or a base that is a tile.
  Values starts;
  SmallVector<std::pair<Value, int>> shifted;
  SmallVector<std::optional<Fragment>> gathers;
};

} // namespace

Value Addresses::advance(Value address, Value subscript, int dimension) {
  if (type.isEncoded() && dimension + 1 == type.getRank())
    return address;
  plan::Expr stride = floorDiv(type.getStrideBits(dimension), 8);
  // A product of two 32-bit numbers is one instruction.
  bool isShort = launch.context.facts.fitsI32(stride, stride);
  Value bytes = b.resize(launch.integer(stride, isShort ? 32 : 64), 64, /*isSigned=*/true);
  return b.add(address, b.mul(b.resize(subscript, 64, /*isSigned=*/true), bytes));
}

Addresses::Addresses(Launch &launch, const tile::Access &access)
    : launch(launch), b(launch.b), access(access), type(access.type()),
      base(launch.integer(expr::addressOf(access.tensor), 64)) {
  for (auto [d, subscript] : llvm::enumerate(access.subscripts)) {
    Value root = shifted.emplace_back(splitShift(subscript.base)).first;
    bool isGather = root && !tile::axesOf(root).empty();
    gathers.push_back(isGather ? std::optional(launch.fragmentOf(root.getType())) : std::nullopt);
    unsigned bits = storageBits(expr::dtypeOf(subscript.base));
    Value start = root && !isGather ? launch.scalarOf(root) : b.constant(b.getIntegerType(bits), 0);
    if (subscript.axis)
      start =
          b.add(start, b.resize(b.mul(launch.positionAlong(subscript.axis), subscript.step), bits));
    starts.push_back(start);
    base = advance(base, start, d);
  }
}

Addresses::Position Addresses::positionOf(const Offsets &offsets) const {
  Position position;
  for (auto [d, subscript] : llvm::enumerate(access.subscripts))
    position.emplace_back(
        shifted[d].second + (subscript.axis ? offsets.lookup(subscript.axis) * subscript.step : 0),
        gathers[d] ? gathers[d]->elementAt(offsets) : 0);
  return position;
}

Addresses::Place Addresses::at(const Position &position) {
  Place place{base};
  // What gathered subscripts add is shared by the elements that differ only in the others.
  SmallVector<int> order;
  for (bool isGather : {true, false})
    for (int d : llvm::seq(type.getRank()))
      if (gathers[d].has_value() == isGather)
        order.push_back(d);
  for (int d : order) {
    const tile::Subscript &subscript = access.subscripts[d];
    Value value = starts[d];
    if (gathers[d]) {
      Value gathered = launch.valuesOf(shifted[d].first)[position[d].second];
      value = b.add(value, gathered);
      place.address = advance(place.address, gathered, d);
    }
    if (int offset = position[d].first) {
      value = b.add(value, offset);
      place.address = advance(place.address, b.i32(offset), d);
    }
    if (!subscript.isInside)
      place.isInside = b.both(
          place.isInside,
          b.below(value, launch.integer(type.getSize(d), value.getType().getIntOrFloatBitWidth())));
    if (d + 1 == type.getRank())
      place.lastSubscript = value;
  }
  return place;
}

Value Addresses::endsInside() {
  int d = *access.contiguousDimension();
  if (gathers[d])
    return b.constant(b.getI1Type(), 0);
  int last = launch.op.getLayout(access.subscripts[d].axis).getRegisterOffsets().back();
  return b.below(b.add(starts[d], shifted[d].second + last),
                 launch.integer(type.getSize(d), starts[d].getType().getIntOrFloatBitWidth()));
}

static std::string suffixFor(int words, int wordBits) {
  return (words > 1 ? ".v" + std::to_string(words) : "") + ".b" + std::to_string(wordBits);
}

Values loadRun(Thread &b, Value address, Value isInside, Type element, int count, Value policy) {
  int bits = element.getIntOrFloatBitWidth(), wordBits = std::max(std::min(bits * count, 32), bits);
  int words = bits * count / wordBits;
  // PTX has no registers of 8 bits.
  SmallVector<Type> types(words, b.getIntegerType(std::max(wordBits, 16)));
  Values inputs =
      llvm::filter_to_vector(Values{address, policy, isInside}, [](Value v) { return bool(v); });
  std::string text = concat("ld.global", policy ? ".L2::cache_hint" : "",
                            suffixFor(words, wordBits), " ", Thread::operandList(0, words), ", [$",
                            words, "]", policy ? concat(", $", words + 1) : "", ";");
  Values loaded = isInside ? b.ptx(concat("@$", words + inputs.size() - 1, " ", text), Effect::None,
                                   {}, Values(words, b.constant(types.front(), 0)), inputs)
                           : b.ptx(text, Effect::None, types, {}, inputs);
  for (Value &word : loaded)
    word = b.resize(word, wordBits);
  return b.unpack(loaded, element);
}

static Value loadBits(Thread &b, const Addresses::Place &place, Value row, Value position, int bits,
                      bool isSigned) {
  int perByte = 8 / bits;
  Value byte = loadRun(b, b.add(row, b.resize(b.div(position, perByte), 64)), place.isInside,
                       b.getI8Type(), 1)
                   .front();
  Value top = b.shl(byte, b.sub(b.constant(byte.getType(), 8 - bits),
                                b.resize(b.mul(b.rem(position, perByte), bits), 8)));
  return isSigned ? b.make<LLVM::AShrOp>(top, 8 - bits) : b.shr(top, 8 - bits);
}

/// One element of a packed or 2:4 sparse tensor.
static Value loadEncoded(Launch &launch, expr::TensorType type, Addresses::Place place) {
  Thread &b = launch.b;
  DType dtype = expr::dtypeOf(type.getElementType());
  int bits = storageBits(dtype);
  Value position = b.resize(place.lastSubscript, 32);
  if (type.getSparse()) {
    plan::Expr keptBytes = ceilDiv(type.getSize(type.getRank() - 1), 256) * 16 * bits;
    Value group = b.div(position, 4), within = b.resize(b.rem(position, 4), 8);
    Value kept =
        loadBits(b, place, b.add(place.address, launch.integer(keptBytes, 64)), group, 4, false);
    Value isSecond = b.equal(b.shr(kept, 2), within);
    place.isInside = b.both(place.isInside, b.bitOr(isSecond, b.equal(b.bitAnd(kept, 3), within)));
    position = b.add(b.mul(group, 2), b.resize(isSecond, 32));
  }
  if (bits < 8)
    return loadBits(b, place, place.address, position, bits, dtype == DType::i4);
  return loadRun(b, b.add(place.address, b.mul(b.resize(position, 64), bits / 8)), place.isInside,
                 b.memoryType(dtype), 1)
      .front();
}

/// Moves runs of the access's width, or else, in a thread at a ragged end, single elements.
template <typename Op>
static Values moveRuns(Launch &launch, Op op, Addresses &addresses,
                       function_ref<Values(int)> move) {
  if (!op.getRagged())
    return move(op.getWidth());
  return launch.b.choose(
      addresses.endsInside(), [&] { return move(op.getWidth()); }, [&] { return move(1); });
}

static StringAttr runAxisOf(const tile::Access &access) {
  std::optional<int> d = unitDimension(access.type());
  return d ? access.axisAlong(*d) : nullptr;
}

void lower(Launch &launch, tile::LoadOp op) {
  Thread &b = launch.b;
  tile::Access access = tile::Access::of(op);
  Addresses addresses(launch, access);
  Fragment fragment = launch.fragmentOf(op.getType());
  DType dtype = expr::dtypeOf(op.getType());
  Type element = b.memoryType(dtype);
  Value policy = launch.cachePolicyFor(access.tensor);
  std::optional<int> grouped = unitDimension(access.type());
  SmallVector<int> order;
  fragment.forEachRun(runAxisOf(access), op.getRagged() ? op.getWidth() : 1,
                      [&](auto &, ArrayRef<int> run) { llvm::append_range(order, run); });

  // The branches of a ragged load meet on whole words, so that neither has to wait for its data.
  Values words = moveRuns(launch, op, addresses, [&](int width) {
    std::map<Addresses::Position, Values> groups;
    Values ordered, packed;
    for (int number : order) {
      Addresses::Position position = addresses.positionOf(fragment.offsetsOf(number));
      int within = width > 1 ? position[*grouped].first & (width - 1) : 0;
      if (within)
        position[*grouped].first -= within;
      Values &group = groups[position];
      if (group.empty()) {
        Addresses::Place place = addresses.at(position);
        group = access.type().isEncoded()
                    ? Values{loadEncoded(launch, access.type(), place)}
                    : loadRun(b, place.address, place.isInside, element, width, policy);
      }
      ordered.push_back(group[within]);
    }
    for (size_t first = 0; first < ordered.size() && op.getRagged(); first += op.getWidth())
      packed.append(b.pack(ArrayRef(ordered).slice(first, op.getWidth())));
    return op.getRagged() ? packed : ordered;
  });
  Values elements(fragment.size());
  for (auto [position, value] : llvm::zip(order, b.unpack(words, element)))
    elements[position] =
        dtype == DType::boolean ? b.compare(LLVM::ICmpPredicate::ne, value, 0) : value;
  launch.define(op, elements);
}

void lower(Launch &launch, tile::PrefetchOp op) {
  constexpr int fetchedBits = 512;
  tile::Access access = tile::Access::of(op);
  Addresses addresses(launch, access);
  Fragment fragment = launch.fragmentOf(op.getShape());
  int d = *unitDimension(access.type()),
      run = fetchedBits / storageBits(expr::dtypeOf(op.getShape()));
  std::set<Addresses::Position> fetched;
  for (int element : llvm::seq(fragment.size())) {
    Addresses::Position position = addresses.positionOf(fragment.offsetsOf(element)),
                        group = position;
    group[d].first = llvm::divideFloorSigned(group[d].first, run);
    if (fetched.insert(group).second) {
      Addresses::Place place = addresses.at(position);
      launch.b.ptxIf(place.isInside, "prefetch.global.L2 [$0];", place.address);
    }
  }
}

void lower(Launch &launch, tile::StoreOp op) {
  Thread &b = launch.b;
  tile::Access access = tile::Access::of(op);
  Addresses addresses(launch, access);
  Fragment fragment = launch.fragmentOf(op.getValue().getType());
  Values elements = launch.valuesOf(op.getValue());
  for (Value &element : elements)
    element = element.getType().isInteger(1) ? b.resize(element, 8) : element;
  Value isOwner = launch.isFirstAmongCopies(fragment.ownerBits());
  moveRuns(launch, op, addresses, [&](int width) {
    fragment.forEachRun(runAxisOf(access), width, [&](const Offsets &at, ArrayRef<int> run) {
      Addresses::Place place = addresses.at(addresses.positionOf(at));
      Values operands =
          b.pack(llvm::map_to_vector(run, [&](int position) { return elements[position]; }));
      int words = operands.size(), wordBits = operands.front().getType().getIntOrFloatBitWidth();
      operands.front() = b.resize(operands.front(), std::max(wordBits, 16));
      operands.push_back(place.address);
      b.ptxIf(b.both(isOwner, place.isInside),
              "st.global" + suffixFor(words, wordBits) + " [$" + std::to_string(words) + "], " +
                  Thread::operandList(0, words) + ";",
              operands);
    });
    return Values();
  });
}

} // namespace heddle::compiler
