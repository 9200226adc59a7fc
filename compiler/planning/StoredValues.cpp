// Finds the program's own values among the tensors that launches pass to each other. A tensor's
// location points at what it was imported for. Any other, such as a repacked copy or the parts of a
// split sum, is only a link between those.

#include "compiler/planning/StoredValues.h"

#include "compiler/analysis/Dependence.h"
#include "heddle/tensor_view.h"
#include "runtime/plan/Message.h"

namespace heddle::compiler {

using namespace expr;
using mlir::OpaqueLoc;

namespace {

/// What has gone into a tensor so far.
struct History {
  std::optional<size_t> firstLaunch;
  size_t lastLaunch = 0;
  llvm::SetVector<Operation *> sources;
  bool isRepeatable = true;
};

} // namespace

static std::optional<StoredValue> identify(TensorOp tensor, const frontend::Program &program,
                                           const plan::Bindings &fixed) {
  TensorType type = tensor.getType();
  StoredValue value{.name = tensor.getName().str(),
                    .type = dtypeOf(type.getElementType()),
                    .offset = tensor.getOffset()};
  for (int d : llvm::seq(type.getRank())) {
    value.shape.push_back(type.getSize(d));
    value.strides.push_back(type.getStride(d));
  }
  if (tensor.getRole() == Role::Input || type.isEncoded() || value.shape.size() > Dims::maxRank)
    return std::nullopt;
  if (auto *node =
          OpaqueLoc::getUnderlyingLocationOrNull<const frontend::Node *>(tensor.getLoc())) {
    value.node = node - program.nodes.data();
    return value;
  }
  // Of a recurrence's member, only the latest steps may be kept.
  auto *origin = OpaqueLoc::getUnderlyingLocationOrNull<const frontend::Tensor *>(tensor.getLoc());
  auto asCompiled = [&](const plan::Expr &extent) { return extent.substitute(fixed); };
  if (origin && llvm::equal(llvm::map_range(origin->shape, asCompiled), value.shape))
    return value;
  return std::nullopt;
}

static MapVector<Operation *, History>
followLaunches(KernelOp kernel, const frontend::Program &program, const plan::Bindings &fixed) {
  MapVector<Operation *, History> histories;
  // The launches of a loop can only run together.
  MapVector<size_t, SmallVector<LaunchOp>> loops;
  for (auto [number, launch] : numberLoops(kernel))
    loops[number].push_back(launch);
  for (auto &[launch, works] : loops) {
    llvm::SetVector<Operation *> written, sources;
    SmallVector<ReadOp> reads;
    bool isRepeatable = true;
    for (LaunchOp work : works) {
      reads.append(collect<ReadOp>(work));
      for (WriteOp write : collect<WriteOp>(work)) {
        written.insert(declarationOf(write.getTensor()));
        isRepeatable &= !isa<ScatterOp>(work.getWork()) || !isFloat(dtypeOf(write.getValue()));
      }
    }
    for (ReadOp read : reads) {
      TensorOp tensor = declarationOf(read.getTensor());
      auto *earlier = histories.find(tensor);
      if (earlier == histories.end() || written.contains(tensor))
        continue;
      isRepeatable &= earlier->second.isRepeatable;
      if (identify(tensor, program, fixed))
        sources.insert(tensor);
      else
        sources.insert_range(earlier->second.sources);
    }
    for (Operation *tensor : written) {
      History &history = histories[tensor];
      history.firstLaunch = history.firstLaunch.value_or(launch);
      history.lastLaunch = launch;
      history.sources.insert_range(sources);
      history.isRepeatable &= isRepeatable;
    }
  }
  return histories;
}

std::vector<StoredValue> storedValuesOf(KernelOp kernel, const frontend::Program &program,
                                        const plan::Bindings &fixed) {
  auto histories = followLaunches(kernel, program, fixed).takeVector();
  llvm::stable_sort(histories,
                    [](auto &a, auto &b) { return a.second.lastLaunch < b.second.lastLaunch; });
  std::vector<StoredValue> values;
  DenseMap<Operation *, size_t> positions;
  std::map<std::string, int> namesakes;
  for (auto &[tensor, history] : histories) {
    std::optional<StoredValue> value = identify(cast<TensorOp>(tensor), program, fixed);
    if (!value)
      continue;
    if (int count = ++namesakes[value->name]; count > 1)
      value->name += concat(".", count);
    value->firstLaunch = history.firstLaunch.value_or(0);
    value->lastLaunch = history.lastLaunch;
    value->isRepeatable = history.isRepeatable;
    for (Operation *source : history.sources)
      value->sources.push_back(positions.at(source));
    positions[tensor] = values.size();
    values.push_back(std::move(*value));
  }
  return values;
}

} // namespace heddle::compiler
