#include "dialects/tile/Tile.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;
using namespace heddle;
using namespace heddle::tile;

namespace heddle::tile {
// NOLINTNEXTLINE(readability-identifier-naming): found by LLVM's hashing.
static llvm::hash_code hash_value(Digit digit) {
  return llvm::hash_combine(digit.radix, digit.threadStride);
}
} // namespace heddle::tile

#include "dialects/tile/TileEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/tile/TileAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/tile/TileTypes.cpp.inc"

void TileDialect::registerTypesAndAttributes() {
  addAttributes<LayoutAttr>();
  addTypes<RegistersType, SharedType, PendingType, ChannelType>();
}

//===- Layouts --------------------------------------------------------------------------------===//

int LayoutAttr::getSize() const {
  int size = 1;
  for (Digit digit : getDigits())
    size *= digit.radix;
  return size;
}

SmallVector<int> LayoutAttr::getRegisterOffsets() const {
  SmallVector<int> offsets{0};
  int weight = 1;
  for (Digit digit : getDigits()) {
    size_t lower = offsets.size();
    for (int value = 1; value < digit.radix && !digit.threadStride; ++value)
      for (size_t i = 0; i < lower; ++i)
        offsets.push_back(offsets[i] + value * weight);
    weight *= digit.radix;
  }
  return offsets;
}

int LayoutAttr::getRun() const {
  int run = 1;
  for (Digit digit : getDigits().take_while([](Digit digit) { return !digit.threadStride; }))
    run *= digit.radix;
  return run;
}

int LayoutAttr::getThreadMask() const {
  int mask = 0;
  for (Digit digit : getDigits())
    mask |= (llvm::PowerOf2Ceil(digit.radix) - 1) * digit.threadStride;
  return mask;
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SmallVector<Digit> digits;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, [&]() -> ParseResult {
        Digit &digit = digits.emplace_back();
        return failure(parser.parseInteger(digit.radix) ||
                       (succeeded(parser.parseOptionalKeyword("by")) &&
                        parser.parseInteger(digit.threadStride)));
      }))
    return {};
  return get(parser.getContext(), digits);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(getDigits(), printer, [&](Digit digit) {
    printer << digit.radix;
    if (digit.threadStride)
      printer << " by " << digit.threadStride;
  });
  printer << '>';
}

//===- Tiles ----------------------------------------------------------------------------------===//

template <typename Tile>
static Tile withAxes(ArrayRef<Axis> axes, Type element) {
  return Tile::get(element.getContext(), llvm::map_to_vector(axes, [](Axis a) { return a.name; }),
                   llvm::map_to_vector(axes, [](Axis a) { return a.size; }), element);
}

RegistersType RegistersType::get(ArrayRef<Axis> axes, Type elementType) {
  SmallVector<Axis> sorted(axes);
  llvm::sort(sorted, [](Axis a, Axis b) {
    return a.name != b.name ? a.name.getValue() < b.name.getValue() : a.size > b.size;
  });
  sorted.erase(llvm::unique(sorted, [](Axis a, Axis b) { return a.name == b.name; }), sorted.end());
  return withAxes<RegistersType>(sorted, elementType);
}

SharedType SharedType::get(ArrayRef<Axis> axes, Type elementType) {
  return withAxes<SharedType>(axes, elementType);
}

template <typename Tile>
static Type parseTile(AsmParser &parser) {
  SmallVector<Axis> axes;
  std::string name;
  Type element;
  if (parser.parseLess())
    return {};
  while (!parser.parseOptionalType(element).has_value()) {
    int64_t size = Axis::partial;
    if (parser.parseKeywordOrString(&name) || parser.parseColon() ||
        (failed(parser.parseOptionalQuestion()) && parser.parseInteger(size)) ||
        parser.parseComma())
      return {};
    axes.push_back({StringAttr::get(parser.getContext(), name), size});
  }
  return !element || parser.parseGreater() ? Type() : Tile::get(axes, element);
}

static void printTile(AsmPrinter &printer, Type type) {
  printer << '<';
  for (Axis axis : axesOf(type)) {
    printer.printKeywordOrString(axis.name.getValue());
    printer << ':' << (axis.size == Axis::partial ? "?" : std::to_string(axis.size)) << ", ";
  }
  printer << getElementTypeOrSelf(type) << '>';
}

Type RegistersType::parse(AsmParser &parser) { return parseTile<RegistersType>(parser); }
Type SharedType::parse(AsmParser &parser) { return parseTile<SharedType>(parser); }
void RegistersType::print(AsmPrinter &printer) const { printTile(printer, *this); }
void SharedType::print(AsmPrinter &printer) const { printTile(printer, *this); }

int SharedType::getRowBytes() const {
  return getShape().back() * storageBits(expr::dtypeOf(getElementType())) / 8;
}

int SharedType::getPanelBytes() const {
  return getRank() > 1 ? std::gcd(getRowBytes(), 128) : getRowBytes();
}

int SharedType::getBytes() const { return llvm::alignTo(getRows() * getRowBytes(), 1024); }

int ChannelType::getSlotBytes() const {
  int bytes = 0;
  for (SharedType tile : getTiles())
    bytes += tile.getBytes();
  return bytes;
}

SmallVector<Axis> tile::axesOf(Type type) {
  if (auto pending = dyn_cast<PendingType>(type))
    type = pending.getTile();
  SmallVector<Axis> axes;
  TypeSwitch<Type>(type).Case<RegistersType, SharedType>([&](auto tile) {
    for (auto [name, size] : llvm::zip(tile.getNames(), tile.getShape()))
      axes.push_back({name, size});
  });
  return axes;
}

Axis tile::findAxis(Type type, StringAttr name) {
  for (Axis axis : axesOf(type))
    if (axis.name == name)
      return axis;
  return {};
}

Type tile::tileOf(ArrayRef<Axis> axes, Type element) {
  return axes.empty() ? element : RegistersType::get(axes, element);
}
