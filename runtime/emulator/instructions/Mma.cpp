// The matrix instructions of one warp.

#include "runtime/emulator/instructions/Instructions.h"
#include "runtime/emulator/instructions/Place.h"
#include "runtime/emulator/instructions/Product.h"

namespace heddle::emulator {
namespace {

template <typename Real>
void emitMma(Decoder &d, ProductForm form) {
  auto [m, n, k] = form.shape;
  size_t resultCount = form.registersOf(m * n, form.result);
  std::vector<Slot> result = d.destinations(resultCount);
  std::vector<Slot> left = d.sources(form.a, form.registersOf(m * form.storedK(), form.a));
  std::vector<Slot> right = d.sources(form.b, form.registersOf(k * n, form.b));
  std::vector<Slot> addend = d.sources(form.result, resultCount);
  form.takeMetadata(d);
  d.emit([=](Warp &warp, Mask lanes) {
    if (!warp.meetWhole(lanes))
      return;
    std::array<Real, 16 * 256> a;
    std::array<Real, 256 * 8> b;
    gatherA(form, warp, left, a.data());
    int bits = std::max(form.b.bits, 32), perRegister = bits / form.b.bits;
    for (size_t r = 0; r < right.size(); ++r)
      for (int lane = 0; lane < warpSize; ++lane)
        unpack(form.b, warp[right[r]][lane], bits,
               &b[(r * 4 + lane % 4) * perRegister * 8 + lane / 4], 8);
    multiply<Real>(form, warp, a.data(), b.data(), 1, &addend, result);
  });
}

void decodeProduct(Decoder &d) {
  d.expect("row");
  d.expect("col");
  ProductForm form(d);
  if (Type addend = d.takeType(); addend.bits != form.result.bits)
    d.reject("the addend and the result must have one type");
  auto [m, n, k] = form.shape;
  int registersPerRow = form.storedK() * form.a.bits / std::max(form.a.bits, 32);
  bool isWidest = form.a.bits == 64 && registersPerRow == 16;
  if (n != 8 || (m == 8 ? registersPerRow != 4 || form.isSparse
                        : m != 16 || (registersPerRow != 4 && registersPerRow != 8 && !isWidest)))
    d.reject("the shape is unknown for these types");
  if (form.a.bits == 64 && m == 16)
    d.needs(90);
  form.a.bits == 64 ? emitMma<double>(d, form) : emitMma<float>(d, form);
}

/// An 8 by 8 matrix of 16-bit elements. Lane `l` holds elements `2l` and `2l + 1`.
struct Tile {
  std::array<uint16_t, 64> elements;

  uint16_t &at(int lane, int half, bool isTransposed) {
    int row = lane / 4, column = lane % 4 * 2 + half;
    return elements[isTransposed ? column * 8 + row : row * 8 + column];
  }
  void gather(const Word *from, bool isTransposed) {
    for (int lane = 0; lane < warpSize; ++lane) {
      at(lane, 0, isTransposed) = from[lane];
      at(lane, 1, isTransposed) = from[lane] >> 16;
    }
  }
  void scatter(Word *to, bool isTransposed) {
    for (int lane = 0; lane < warpSize; ++lane)
      to[lane] = at(lane, 0, isTransposed) | Word{at(lane, 1, isTransposed)} << 16;
  }
};

void expectTileModifiers(Decoder &d) {
  for (const char *modifier : {"sync", "aligned", "m8n8", "b16"})
    d.expect(modifier);
}

/// `ldmatrix` and `stmatrix`: lane `8i + j` gives the address of row `j` of tile `i`.
void decodeMoveTiles(Decoder &d, bool isStore) {
  expectTileModifiers(d);
  size_t count = size_t{1} << d.expectOneOf({"x1", "x2", "x4"});
  bool isTransposed = d.take("trans");
  std::vector<Slot> slots = isStore ? std::vector<Slot>() : d.destinations(count);
  Address address = d.address(d.takeSpace());
  if (isStore) {
    d.needs(90);
    slots = d.sources(u32Type, count);
  }
  d.emit([=](Warp &warp, Mask lanes) {
    if (!warp.meetWhole(lanes))
      return;
    std::array<Tile, 4> tiles;
    for (size_t i = 0; i < count && isStore; ++i)
      tiles[i].gather(warp[slots[i]], isTransposed);
    for (int lane = 0; lane < static_cast<int>(count) * 8; ++lane) {
      warp.culprit = lane;
      Place place(warp, lane, address, 16);
      place.sharedOwner();
      uint16_t *row = &tiles[lane / 8].elements[size_t{8} * (lane % 8)];
      isStore ? place.store(row, warp.accessor()) : place.load(row, warp.accessor());
    }
    for (size_t i = 0; i < count && !isStore; ++i)
      tiles[i].scatter(warp[slots[i]], isTransposed);
  });
}

void decodeTranspose(Decoder &d) {
  expectTileModifiers(d);
  d.expect("trans");
  Slot to = d.destination();
  d.emit([to, from = d.source()](Warp &warp, Mask lanes) {
    if (!warp.meetWhole(lanes))
      return;
    Tile tile;
    tile.gather(warp[from], false);
    tile.scatter(warp[to], true);
  });
}

} // namespace

bool decodeMma(Decoder &d) {
  if (d.opcode == "mma")
    decodeProduct(d);
  else if (d.opcode == "ldmatrix" || d.opcode == "stmatrix")
    decodeMoveTiles(d, d.opcode == "stmatrix");
  else if (d.opcode == "movmatrix")
    decodeTranspose(d);
  else
    return false;
  return true;
}

} // namespace heddle::emulator
