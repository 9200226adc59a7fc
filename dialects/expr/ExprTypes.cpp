#include "dialects/expr/Expr.h"

#include "heddle/error.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;
using namespace heddle;
using namespace heddle::expr;

namespace heddle::plan {
// NOLINTNEXTLINE(readability-identifier-naming): found by LLVM's hashing.
static llvm::hash_code hash_value(const Expr &size) { return llvm::hash_value(size.str()); }
} // namespace heddle::plan

#include "dialects/expr/ExprEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/expr/ExprAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/expr/ExprTypes.cpp.inc"

void ExprDialect::registerTypesAndAttributes() {
  addAttributes<SizeAttr>();
  addTypes<expr::TensorType>();
}

Attribute SizeAttr::parse(AsmParser &parser, Type) {
  bool hasBrackets = succeeded(parser.parseOptionalLess());
  SMLoc start = parser.getCurrentLocation();
  std::string text;
  if (parser.parseString(&text) || (hasBrackets && parser.parseGreater()))
    return {};
  try {
    return get(parser.getContext(), plan::Expr::parse(text));
  } catch (const heddle::Error &error) {
    parser.emitError(start, error.what());
    return {};
  }
}

void SizeAttr::print(AsmPrinter &printer) const { printer << '"' << getValue().str() << '"'; }

expr::TensorType expr::TensorType::get(ArrayRef<plan::Expr> shape, ArrayRef<plan::Expr> strides,
                                       Type elementType, bool sparse) {
  MLIRContext *context = elementType.getContext();
  auto wrap = [&](const plan::Expr &size) { return SizeAttr::get(context, size); };
  return get(context, llvm::map_to_vector(shape, wrap), llvm::map_to_vector(strides, wrap),
             elementType, sparse);
}

expr::TensorType expr::TensorType::getPadded(ArrayRef<plan::Expr> shape, Type elementType,
                                             int denseRank) {
  SmallVector<plan::Expr> strides(shape.size());
  plan::Expr stride = 1;
  for (int dimension = static_cast<int>(shape.size()) - 1; dimension >= 0; --dimension) {
    strides[dimension] = stride;
    stride = stride * shape[dimension];
    if (dimension + denseRank == static_cast<int>(shape.size()))
      stride = roundUp(stride, 128 / storageBits(dtypeOf(elementType)));
  }
  return get(shape, strides, elementType);
}

bool expr::TensorType::isEncoded() const {
  return getSparse() || isPacked(dtypeOf(getElementType()));
}

plan::Expr expr::TensorType::getStrideBits(int dimension) const {
  bool countsBytes = isEncoded() && dimension + 1 < getRank();
  return getStride(dimension) * (countsBytes ? 8 : storageBits(dtypeOf(getElementType())));
}

LogicalResult expr::TensorType::verify(llvm::function_ref<InFlightDiagnostic()> emitError,
                                       ArrayRef<SizeAttr> shape, ArrayRef<SizeAttr> strides, Type,
                                       bool) {
  if (shape.size() != strides.size())
    return emitError() << "needs a stride for each dimension";
  return success();
}

Type expr::TensorType::parse(AsmParser &parser) {
  SmallVector<SizeAttr> shape, strides;
  auto parseSizes = [&](SmallVector<SizeAttr> &sizes) {
    return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
      return parser.parseCustomAttributeWithFallback(sizes.emplace_back());
    });
  };
  Type element;
  if (parser.parseLess() || parseSizes(shape) || parser.parseComma() || parseSizes(strides) ||
      parser.parseComma() || parser.parseType(element))
    return {};
  bool sparse = succeeded(parser.parseOptionalKeyword("sparse"));
  if (parser.parseGreater())
    return {};
  return parser.getChecked<expr::TensorType>(parser.getContext(), ArrayRef(shape),
                                             ArrayRef(strides), element, sparse);
}

void expr::TensorType::print(AsmPrinter &printer) const {
  auto printSize = [&](SizeAttr size) { size.print(printer); };
  printer << "<[";
  llvm::interleaveComma(getShape(), printer, printSize);
  printer << "], [";
  llvm::interleaveComma(getStrides(), printer, printSize);
  printer << "], " << getElementType() << (getSparse() ? " sparse>" : ">");
}

Type expr::typeOf(MLIRContext *context, DType type) {
  switch (type) {
  case DType::f64:
    return Float64Type::get(context);
  case DType::f32:
    return Float32Type::get(context);
  case DType::tf32:
    return FloatTF32Type::get(context);
  case DType::f16:
    return Float16Type::get(context);
  case DType::bf16:
    return BFloat16Type::get(context);
  case DType::e4m3:
    return Float8E4M3FNType::get(context);
  case DType::e5m2:
    return Float8E5M2Type::get(context);
  case DType::boolean:
    return IntegerType::get(context, 1);
  case DType::u8:
  case DType::u4:
  case DType::b1:
    return IntegerType::get(context, storageBits(type), IntegerType::Unsigned);
  default:
    return IntegerType::get(context, storageBits(type));
  }
}

DType expr::dtypeOf(Type type) {
  type = getElementTypeOrSelf(type);
  if (auto integer = dyn_cast<IntegerType>(type)) {
    bool isUnsigned = integer.isUnsigned();
    switch (integer.getWidth()) {
    case 1:
      return isUnsigned ? DType::b1 : DType::boolean;
    case 4:
      return isUnsigned ? DType::u4 : DType::i4;
    case 8:
      return isUnsigned ? DType::u8 : DType::i8;
    case 16:
      return DType::i16;
    case 32:
      return DType::i32;
    default:
      return DType::i64;
    }
  }
  return TypeSwitch<Type, DType>(type)
      .Case([](Float32Type) { return DType::f32; })
      .Case([](FloatTF32Type) { return DType::tf32; })
      .Case([](Float16Type) { return DType::f16; })
      .Case([](BFloat16Type) { return DType::bf16; })
      .Case([](Float8E4M3FNType) { return DType::e4m3; })
      .Case([](Float8E5M2Type) { return DType::e5m2; })
      .Default(DType::f64);
}

namespace {
struct Precision {
  int significandBits, exponentBits;
};
} // namespace

static Precision precisionOf(DType type) {
  switch (type) {
  case DType::f64:
    return {53, 11};
  case DType::f32:
    return {24, 8};
  case DType::tf32:
    return {11, 8};
  case DType::f16:
    return {11, 5};
  case DType::bf16:
    return {8, 8};
  case DType::e4m3:
    return {4, 4};
  default:
    return {3, 5};
  }
}

bool expr::holdsAll(DType to, DType from) {
  if (isFloat(from))
    return isFloat(to) && precisionOf(to).significandBits >= precisionOf(from).significandBits &&
           precisionOf(to).exponentBits >= precisionOf(from).exponentBits;
  auto [low, high] = integerRange(from);
  if (isFloat(to))
    return high <= int64_t(1) << precisionOf(to).significandBits;
  return integerRange(to).first <= low && high <= integerRange(to).second;
}
