#include "runtime/launch/LoadedVariant.h"

#include "runtime/plan/Message.h"

#include <bit>

namespace heddle::runtime {
namespace {

/// Larger clusters must be asked for.
constexpr int portableClusterSize = 8;

/// The driver's description of a launch. It points into itself.
class LaunchConfig {
public:
  LaunchConfig(const plan::Launch &launch, unsigned blocks, bool overlapsPrevious,
               const Queue &queue)
      : config{blocks,
               1,
               1,
               static_cast<unsigned>(launch.threadsPerBlock),
               1,
               1,
               static_cast<unsigned>(launch.sharedBytes),
               queue.stream,
               attributes.data(),
               0} {
    if (launch.blocksPerCluster > 1)
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
          static_cast<unsigned>(launch.blocksPerCluster), 1, 1};
    if (overlapsPrevious)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
          .programmaticStreamSerializationAllowed = 1;
    if (queue.window.num_bytes > 0)
      add(CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW).accessPolicyWindow = queue.window;
  }
  LaunchConfig(const LaunchConfig &) = delete;
  LaunchConfig &operator=(const LaunchConfig &) = delete;

  const CUlaunchConfig *get() const { return &config; }

private:
  CUlaunchAttributeValue &add(CUlaunchAttributeID id) {
    attributes[config.numAttrs].id = id;
    return attributes[config.numAttrs++].value;
  }

  std::array<CUlaunchAttribute, 3> attributes{};
  CUlaunchConfig config;
};

CUfunction loadFunction(const Device &device, CUmodule module, const plan::Launch &launch) {
  const Driver &driver = device.driver();
  if (launch.sharedBytes > device.facts().sharedBytesPerBlock)
    fail("'", launch.entry, "' needs ", launch.sharedBytes, " bytes of shared memory, and ",
         device.facts().name, " has ", device.facts().sharedBytesPerBlock,
         "; compile it for this GPU");
  std::string doing = concat("loading '", launch.entry, "'");
  CUfunction function = nullptr;
  check(driver, driver.cuModuleGetFunction(&function, module, launch.entry.c_str()), doing);

  // Several launches may share an entry, so its limit only ever rises.
  constexpr auto sharedLimit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  int allowed = 0;
  check(driver, driver.cuFuncGetAttribute(&allowed, sharedLimit, function), doing);
  if (launch.sharedBytes > allowed)
    check(driver, driver.cuFuncSetAttribute(function, sharedLimit, launch.sharedBytes), doing);
  if (launch.blocksPerCluster > portableClusterSize)
    check(
        driver,
        driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
        doing);
  return function;
}

int countResidentClusters(const Device &device, CUfunction function, const plan::Launch &launch,
                          int smLimit) {
  const Driver &driver = device.driver();
  std::string doing = concat("asking for the occupancy of '", launch.entry, "'");
  int blocksPerSm = 0;
  check(driver,
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &blocksPerSm, function, launch.threadsPerBlock, launch.sharedBytes),
        doing);
  int clusters = blocksPerSm * device.facts().smCount;
  if (launch.blocksPerCluster > 1) {
    LaunchConfig config(launch, launch.blocksPerCluster * device.facts().smCount, false, {});
    check(driver, driver.cuOccupancyMaxActiveClusters(&clusters, function, config.get()), doing);
  }
  if (clusters == 0)
    fail(device.facts().name, " cannot run '", launch.entry, "', which needs ",
         launch.blocksPerCluster, " blocks at once, each with ", launch.threadsPerBlock,
         " threads and ", launch.sharedBytes, " bytes of shared memory");
  int sms = smLimit > 0 ? std::min(smLimit, device.facts().smCount) : device.facts().smCount;
  return std::clamp(blocksPerSm * sms / launch.blocksPerCluster, 1, clusters);
}

/// Copies keep any bits. Only additions heed the type, and they are of `f32`.
CUtensorMapDataType dataTypeOf(int elementBytes) {
  return elementBytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
         : elementBytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
         : elementBytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                             : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

CUtensorMapSwizzle swizzleOf(int bytes) {
  return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
         : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
         : bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                       : CU_TENSOR_MAP_SWIZZLE_NONE;
}

void checkAddresses(const Call &call) {
  const auto &parameters = call.layout().signature().parameters;
  for (std::size_t i = 0; i < parameters.size(); ++i)
    if (!parameters[i].isScalar() && call.addressOf(i) == 0 && call.bytesOf(i) != 0)
      fail("'", parameters[i].name, "' is missing or a null pointer, but its shape is ",
           describe(call.shapeOf(i)));
}

std::size_t hashOf(std::span<const std::int64_t> slots) {
  std::uint64_t hash = 0;
  for (std::int64_t slot : slots)
    hash = std::rotl(hash, 7) + slot;
  return hash * 0x9e3779b97f4a7c15 >> 59;
}

} // namespace

LoadedVariant::LoadedVariant(const Device &device, CUmodule module, const CallLayout &layout,
                             const plan::Variant &variant, const LoadOptions &options)
    : driver(device.driver()), tape(layout.makeTape()) {
  for (const plan::Launch &declared : variant.launches) {
    Launch &launch = launches.emplace_back(Launch{&declared});
    launch.function = loadFunction(device, module, declared);
    launch.clusters = tape.add(declared.clusters);
    launch.gridWord = add(plan::IntegerArgument{declared.clusters}, layout).index;
    launch.repeatsWord = add(plan::IntegerArgument{declared.repeats}, layout).index;
    launch.overlapsPrevious =
        declared.overlapsPrevious && options.allowsOverlap && device.facts().major >= 9;
    if (declared.isPersistent)
      launch.residentClusters =
          countResidentClusters(device, launch.function, declared, options.smLimit);
    for (const plan::Argument &argument : declared.arguments)
      launch.arguments.push_back(add(argument, layout));
  }
  for (Recent &recent : recents) {
    recent.slots.resize(layout.slotNames().size());
    recent.words.resize(words.size());
    recent.maps.resize(maps.size());
  }
}

LoadedVariant::Place LoadedVariant::add(const plan::Argument &argument, const CallLayout &layout) {
  if (std::holds_alternative<plan::StepArgument>(argument))
    return {false, 0, /*isStep=*/true};
  if (const auto *declared = std::get_if<plan::TensorMapArgument>(&argument)) {
    TensorMap &map = maps.emplace_back(TensorMap{declared, tape.add(declared->address)});
    for (const plan::Expr &extent : declared->shape)
      map.shape.push_back(tape.add(extent));
    for (const plan::Expr &stride : declared->strideBytes)
      map.strideBytes.push_back(tape.add(stride));
    return {true, maps.size() - 1};
  }
  if (const auto *real = std::get_if<plan::RealArgument>(&argument))
    words.push_back({tape.add(plan::Expr::variable(real->scalar)),
                     layout.signature().find(real->scalar)->type != DType::f64});
  else
    words.push_back({tape.add(std::get<plan::IntegerArgument>(argument).value)});
  return {false, words.size() - 1};
}

void LoadedVariant::launch(const Call &call, CUdeviceptr workspace, const Queue &queue) const {
  Recent &recent = recents[hashOf(call.slots()) % recents.size()];
  if (recent.isBorrowed.test_and_set(std::memory_order_acquire)) {
    plan::InlineArray<std::uint64_t, 1024> ownWords(words.size());
    plan::InlineArray<CUtensorMap, 128> ownMaps(maps.size());
    evaluate(call, workspace, {ownWords.begin(), ownMaps.begin()});
    return enqueue({ownWords.begin(), ownMaps.begin()}, queue);
  }

  auto giveBack = [](Recent *entry) { entry->isBorrowed.clear(std::memory_order_release); };
  std::unique_ptr<Recent, decltype(giveBack)> loan(&recent);
  Arguments arguments{recent.words.data(), recent.maps.data()};
  if (!recent.isFilled || recent.workspace != workspace ||
      !std::ranges::equal(recent.slots, call.slots())) {
    recent.isFilled = false;
    evaluate(call, workspace, arguments);
    std::ranges::copy(call.slots(), recent.slots.begin());
    recent.workspace = workspace;
    recent.isFilled = true;
  }
  enqueue(arguments, queue);
}

void LoadedVariant::evaluate(const Call &call, CUdeviceptr workspace, Arguments arguments) const {
  checkAddresses(call);
  plan::Tape::Values values(tape.slotCount());
  *std::ranges::copy(call.slots(), values.begin()).out = workspace;
  tape.run(values);

  for (std::size_t i = 0; i < words.size(); ++i) {
    auto bits = static_cast<std::uint64_t>(values[words[i].slot]);
    if (words[i].isNarrowedToFloat)
      bits = std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(bits)));
    arguments.words[i] = bits;
  }
  for (const Launch &launch : launches) {
    plan::Wide clusters = std::max<plan::Wide>(values[launch.clusters], 0);
    if (launch.residentClusters)
      clusters = std::min<plan::Wide>(clusters, *launch.residentClusters);
    if (clusters > INT32_MAX / launch.declared->blocksPerCluster)
      fail("'", launch.declared->entry, "' would need ", plan::toString(clusters),
           " clusters, and a grid has fewer than 2^31 blocks");
    arguments.words[launch.gridWord] = clusters * launch.declared->blocksPerCluster;
    for (Place place : launch.arguments)
      if (place.isTensorMap && clusters > 0)
        encode(maps[place.index], values, arguments.maps[place.index]);
  }
}

void LoadedVariant::encode(const TensorMap &map, const plan::Tape::Values &values,
                           CUtensorMap &encoded) const {
  const plan::TensorMapArgument &declared = *map.declared;
  std::array<cuuint64_t, plan::maxTensorMapRank> shape{}, strides{};
  std::array<cuuint32_t, plan::maxTensorMapRank> box{}, steps{};
  for (std::size_t d = 0; d < map.shape.size(); ++d) {
    if (values[map.shape[d]] <= 0) {
      encoded = {};
      return;
    }
    shape[d] = plan::narrow(values[map.shape[d]]);
    strides[d] = d < map.strideBytes.size() ? plan::narrow(values[map.strideBytes[d]]) : 0;
    box[d] = declared.box[d];
    steps[d] = declared.elementStrides.empty() ? 1 : declared.elementStrides[d];
  }
  CUresult result = driver.cuTensorMapEncodeTiled(
      &encoded, dataTypeOf(declared.elementBytes), map.shape.size(),
      reinterpret_cast<void *>(plan::narrow(values[map.address])), shape.data(), strides.data(),
      box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzleOf(declared.swizzleBytes),
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS)
    failInDriver(driver, result,
                 concat("encoding the tensor map at ", declared.address, ", with shape ",
                        describe(Shape(shape.begin(), shape.begin() + map.shape.size())),
                        " and byte strides ",
                        describe(Shape(strides.begin(), strides.begin() + map.strideBytes.size())),
                        ","));
}

void LoadedVariant::enqueue(Arguments arguments, const Queue &queue) const {
  auto enqueueOne = [&](const Launch &launch, std::int64_t step) {
    auto blocks = static_cast<unsigned>(arguments.words[launch.gridWord]);
    if (blocks == 0)
      return;
    plan::InlineArray<void *, 512> pointers(launch.arguments.size());
    std::ranges::transform(launch.arguments, pointers.begin(), [&](Place place) -> void * {
      if (place.isStep)
        return &step;
      return place.isTensorMap ? static_cast<void *>(arguments.maps + place.index)
                               : arguments.words + place.index;
    });
    LaunchConfig config(*launch.declared, blocks, launch.overlapsPrevious, queue);
    CUresult result =
        driver.cuLaunchKernelEx(config.get(), launch.function, pointers.begin(), nullptr);
    if (result != CUDA_SUCCESS)
      failInDriver(driver, result, concat("launching '", launch.declared->entry, "'"));
  };
  for (auto first = launches.begin(), end = first; first != launches.end(); first = end) {
    end = std::find_if(first + 1, launches.end(),
                       [](const Launch &launch) { return !launch.declared->isInterleaved; });
    bool isEmpty = std::all_of(
        first, end, [&](const Launch &launch) { return arguments.words[launch.gridWord] == 0; });
    auto steps = isEmpty ? 0 : static_cast<std::int64_t>(arguments.words[first->repeatsWord]);
    for (std::int64_t step = 0; step < steps; ++step)
      std::for_each(first, end, [&](const Launch &launch) { enqueueOne(launch, step); });
  }
}

} // namespace heddle::runtime
