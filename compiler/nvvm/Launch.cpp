#include "compiler/nvvm/Launch.h"

#include "compiler/analysis/Dependence.h"

namespace heddle::compiler {

constexpr unsigned sharedSpace = 3;
constexpr int sharedAlignment = 1024;
constexpr llvm::StringLiteral sharedName = "heddle_shared";

Launch::Launch(tile::LaunchOp op, Context &context)
    : op(op), context(context), b(op->getParentOp(), context.target) {
  MLIRContext *mlir = b.getContext();
  if (!op->getParentOfType<mlir::ModuleOp>().lookupSymbol(sharedName))
    LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0), /*isConstant=*/false,
                           LLVM::Linkage::External, sharedName, Attribute(), sharedAlignment,
                           sharedSpace);
  function = LLVM::LLVMFuncOp::create(
      b, op.getName(), LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(mlir), {}));
  b.createBlock(&function.getBody());
  description = {.entry = op.getName().str(),
                 .clusters = op.getClusters(),
                 .isPersistent = op.getPersistent(),
                 .blocksPerCluster = static_cast<int>(op.getBlocks()),
                 .threadsPerBlock = consumerThreads(),
                 .sharedBytes = static_cast<int>(op.getSharedBytes()),
                 .overlapsPrevious = op.getDependent()};

  Value number = NVVM::ThreadIdXOp::create(b, b.getI32Type());
  thread = op.getConsumers() > 1 ? b.rem(number, groupThreads()) : number;
  uniformWarp = b.div(number, tile::lanesPerWarp);
  auto fromFirstLane = [&](Value value) -> Value {
    return NVVM::ShflOp::create(b, b.getI32Type(), b.i32(-1), value, b.i32(0), b.i32(31),
                                NVVM::ShflKind::idx, nullptr);
  };
  if (!op.getOps<tile::RolesOp>().empty())
    uniformWarp = fromFirstLane(uniformWarp);
  Value shared =
      LLVM::AddressOfOp::create(b, LLVM::LLVMPointerType::get(mlir, sharedSpace), sharedName);
  sharedBase = LLVM::PtrToIntOp::create(b, b.getI32Type(), shared);
  // ptxas would work this out again at each step, from a slow special register, and a scaled
  // product has nothing in flight meanwhile.
  if (llvm::any_of(collect<tile::DotOp>(op), [](tile::DotOp dot) { return dot.getScale(); }))
    sharedBase = b.bitAnd(fromFirstLane(sharedBase), -sharedAlignment);
}

void Launch::finish() {
  LLVM::ReturnOp::create(b, ValueRange());
  function.setFunctionType(
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                  llvm::to_vector(function.front().getArgumentTypes())));
  for (auto [position, argument] : llvm::enumerate(description.arguments))
    if (std::holds_alternative<plan::TensorMapArgument>(argument)) {
      function.setArgAttr(position, LLVM::LLVMDialect::getByValAttrName(),
                          mlir::TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), 128)));
      function.setArgAttr(position, LLVM::LLVMDialect::getAlignAttrName(), b.getI64IntegerAttr(64));
      function.setArgAttr(position, NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr());
    }
  function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
  function->setAttr(NVVM::NVVMDialect::getReqntidAttrName(),
                    b.getDenseI32ArrayAttr(description.threadsPerBlock));
  context.variant.launches.push_back(std::move(description));
}

Values Launch::broadcast(Value value, Type type) const {
  const Values &elements = valuesOf(value);
  if (tile::axesOf(value) == tile::axesOf(type))
    return elements;
  Fragment from = fragmentOf(value.getType()), to = fragmentOf(type);
  return llvm::map_to_vector(llvm::seq(to.size()),
                             [&](int i) { return elements[from.elementAt(to.offsetsOf(i))]; });
}

Value Launch::addArgument(plan::Argument argument, Type type) {
  // Arguments are told apart by their text, which is as good a key as any.
  std::ostringstream key;
  if (const auto *number = std::get_if<plan::IntegerArgument>(&argument)) {
    key << number->bits << ' ' << number->value;
  } else if (const auto *map = std::get_if<plan::TensorMapArgument>(&argument)) {
    key << map->address << ' ' << map->elementBytes << ' ' << map->swizzleBytes;
    for (auto [size, box, step] : llvm::zip(map->shape, map->box, map->elementStrides))
      key << ',' << size << ',' << box << ',' << step;
    for (const plan::Expr &stride : map->strideBytes)
      key << ',' << stride;
  } else if (const auto *real = std::get_if<plan::RealArgument>(&argument)) {
    key << real->scalar;
  }
  Value &known = arguments[key.str()];
  if (!known) {
    description.arguments.push_back(std::move(argument));
    known = function.front().addArgument(type, b.getLoc());
  }
  return known;
}

Value Launch::integer(const plan::Expr &value, int bits) {
  if (value.constant())
    return b.constant(b.getIntegerType(bits), *value.constant());
  return addArgument(plan::IntegerArgument{value, bits}, b.getIntegerType(bits));
}

Value Launch::real(StringRef scalar, Type type) {
  return addArgument(plan::RealArgument{scalar.str()}, type);
}

Value Launch::tensorMap(const plan::TensorMapArgument &map) {
  return addArgument(map, LLVM::LLVMPointerType::get(b.getContext()));
}

Value Launch::cachePolicyFor(Value tensor) {
  expr::TensorOp own = expr::declarationOf(tensor);
  auto isHintedAlike = [&](expr::TensorOp other) {
    return other.getName() == op.getHinted() && other.getRole() == own.getRole() &&
           other.getType().getShape() == own.getType().getShape() &&
           other.getType().getElementType() == own.getType().getElementType();
  };
  if (llvm::none_of(op->getBlock()->getOps<expr::TensorOp>(), isHintedAlike))
    return nullptr;
  StringRef which = op.getEviction() == tile::Eviction::First ? "first" : "last";
  return b
      .ptx("createpolicy.fractional.L2::evict_" + which + ".b64 $0, 1.0;", Thread::Effect::None,
           b.getI64Type(), {}, {})
      .front();
}

Value Launch::positionAlong(StringAttr axis, Value ofThread) {
  Value position = b.i32(0);
  int weight = 1;
  for (tile::Digit digit : op.getLayout(axis).getDigits()) {
    if (digit.threadStride)
      position =
          b.add(position,
                b.mul(b.rem(b.div(ofThread, digit.threadStride), llvm::PowerOf2Ceil(digit.radix)),
                      weight));
    weight *= digit.radix;
  }
  return position;
}

Value Launch::isFirstAmongCopies(int bits) {
  int others = (llvm::PowerOf2Ceil(groupThreads()) - 1) & ~bits;
  return others ? b.equal(b.bitAnd(thread, others), 0) : nullptr;
}

Value Launch::inBlock(Value address, Value rank) {
  return b
      .ptx("mapa.shared::cluster.u32 $0, $1, $2;", Thread::Effect::None, b.getI32Type(), {},
           {address, rank})
      .front();
}

Value Launch::pointerTo(SharedAddress address) {
  auto type = LLVM::LLVMPointerType::get(b.getContext(), sharedSpace);
  Value base = LLVM::IntToPtrOp::create(b, type, address.base);
  return LLVM::GEPOp::create(b, type, b.getI8Type(), base, ArrayRef<LLVM::GEPArg>{address.offset});
}

Values Launch::loadShared(SharedAddress address, Type element, int count) {
  unsigned bits = element.getIntOrFloatBitWidth(),
           wordBits = std::max(std::min(bits * count, 32U), bits);
  int words = bits * count / wordBits;
  Type word = b.getIntegerType(wordBits),
       type = words == 1 ? word : mlir::VectorType::get(words, word);
  Value loaded = LLVM::LoadOp::create(b, type, pointerTo(address), bits * count / 8);
  return b.unpack(llvm::map_to_vector(llvm::seq(words),
                                      [&](int i) -> Value {
                                        return words == 1 ? loaded
                                                          : LLVM::ExtractElementOp::create(
                                                                b, loaded, b.i32(i));
                                      }),
                  element);
}

void Launch::storeShared(SharedAddress address, ValueRange elements) {
  Values words = b.pack(elements);
  Value value = words.front();
  if (words.size() > 1) {
    value = LLVM::PoisonOp::create(b, mlir::VectorType::get(words.size(), value.getType()));
    for (auto [i, word] : llvm::enumerate(words))
      value = LLVM::InsertElementOp::create(b, value, word, b.i32(i));
  }
  LLVM::StoreOp::create(b, value, pointerTo(address),
                        elements.size() * elements.front().getType().getIntOrFloatBitWidth() / 8);
}

void Launch::fenceAsyncProxy() {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(b.getContext(), NVVM::SharedSpace::shared_cta));
}

/// The loop is part of the instruction, so that LLVM moves nothing across it into a new block.
void Launch::waitFor(Value barrier, Value parity, Wait how) {
  // Hopper's wait suspends the thread by itself, for up to the nanoseconds that it is given.
  b.ptxIf(nullptr,
          llvm::Twine("{ .reg .pred done; again: mbarrier.") +
              (b.target.hasTma ? "try_wait" : "test_wait") + ".parity" +
              (how == Wait::ForCluster ? ".acquire.cluster" : "") + ".shared.b64 done, [$0], $1" +
              (how == Wait::Patient ? ", 1000000" : "") + "; @!done bra again; }",
          {barrier, parity});
}

void Launch::synchroniseGroup() {
  // Barrier 0 is the whole block's, and those from 2 on hand turns around.
  constexpr int ofFirstConsumer = 8;
  Value barrier =
      op.getConsumers() > 1 ? b.add(b.div(warp(), op.getWarps()), ofFirstConsumer) : b.i32(1);
  NVVM::BarrierOp::create(b, Type(), barrier, b.i32(groupThreads()), nullptr, Value());
}

} // namespace heddle::compiler
