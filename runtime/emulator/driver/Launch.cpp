// Modules, functions, and the driver's limits on a launch.

#include "runtime/emulator/Grid.h"
#include "runtime/emulator/driver/Device.h"

#include <cstdio>
#include <cstring>
#include <span>
#include <utility>

namespace heddle::emulator {
namespace {

constexpr uint32_t defaultSharedBytes = 48 << 10, largestParameterBytes = 32764;
constexpr Dim3 largestBlock{1024, 1024, 64}, largestGrid{INT32_MAX, 65535, 65535};

struct Function {
  Kernel kernel;
  uint32_t dynamicSharedLimit;
  bool allowsLargeClusters = false;
};

struct Module {
  std::map<std::string, uint64_t> globals;
  std::map<std::string, CUfunction> functions;
};

struct Objects {
  Registry<CUmodule, Module> modules{"module"};
  Registry<CUfunction, Function> functions{"function"};
};

Objects &live() {
  static auto *objects = new Objects;
  return *objects;
}

template <typename... Parts>
void require(bool condition, CUresult result, Parts... parts) {
  if (!condition)
    refuse(result, parts...);
}

uint64_t placeGlobal(const syntax::Variable &variable) {
  uint64_t size = std::max<uint64_t>(variable.bytes, 1);
  for (const syntax::Operand &value : variable.initializer)
    require(value.kind != syntax::Operand::Name && value.kind < syntax::Operand::List,
            CUDA_ERROR_INVALID_PTX, variable.name, " must be initialised with plain numbers");
  uint64_t address = device().memory.allocate(size, std::max<uint64_t>(variable.alignment, 256));
  uint8_t *next = hostPointer(address);
  std::memset(next, 0, size);
  for (const syntax::Operand &value : variable.initializer) {
    uint64_t bits = value.constant(variable.type);
    next = std::copy_n(reinterpret_cast<const uint8_t *>(&bits), variable.type.bytes(), next);
  }
  return address;
}

void unload(CUmodule handle) {
  for (const auto &[name, address] : live().modules[handle].globals)
    device().memory.free(address);
  for (const auto &[name, function] : live().modules[handle].functions)
    live().functions.remove(function);
  live().modules.remove(handle);
}

void decodeModule(Module &module, const char *image) {
  auto text = std::make_shared<const std::string>(image);
  require(!text->starts_with("\177ELF"), CUDA_ERROR_INVALID_PTX,
          "the emulator runs PTX text, not a cubin");
  syntax::Module parsed = syntax::parse(*text);
  int capability = device().settings.computeCapability;
  // It has all that we use of later GPUs.
  require(parsed.target <= capability || capability == 90, CUDA_ERROR_INVALID_PTX, "PTX for sm_",
          parsed.target, parsed.isTargetSpecific ? "a" : "", " does not run on sm_", capability);
  for (const syntax::Variable &variable : parsed.variables)
    if (variable.space == Space::Global && !module.globals.contains(variable.name))
      module.globals.emplace(variable.name, placeGlobal(variable));
  for (const syntax::Function &function : parsed.functions) {
    if (!function.isEntry)
      continue;
    Kernel kernel = decodeKernel(parsed, function, module.globals, text);
    require(!module.functions.contains(kernel.name), CUDA_ERROR_INVALID_PTX, "kernel ", kernel.name,
            " is defined twice");
    require(kernel.staticSharedBytes <= defaultSharedBytes, CUDA_ERROR_INVALID_PTX, "kernel ",
            kernel.name, " has more than 48 KB of static shared memory");
    require(kernel.parameterBytes <= largestParameterBytes, CUDA_ERROR_INVALID_PTX, "kernel ",
            kernel.name, " has ", kernel.parameterBytes, " bytes of parameters");
    uint32_t limit = defaultSharedBytes - kernel.staticSharedBytes;
    module.functions[function.name] = live().functions.add({std::move(kernel), limit});
  }
}

void load(CUmodule *result, const void *image, unsigned count, CUjit_option *options,
          void **values) {
  auto valueOf = [&](CUjit_option option) {
    size_t place = std::find(options, options + count, option) - options;
    return place < count ? values[place] : nullptr;
  };
  required(result) = live().modules.add({});
  try {
    decodeModule(live().modules[*result], &required(static_cast<const char *>(image)));
  } catch (const Fault &cause) {
    unload(std::exchange(*result, nullptr));
    if (void *log = valueOf(CU_JIT_ERROR_LOG_BUFFER))
      std::snprintf(static_cast<char *>(log),
                    reinterpret_cast<uintptr_t>(valueOf(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)), "%s",
                    cause.what());
    throw;
  }
}

void getFunction(CUfunction *result, CUmodule handle, const char *name) {
  const Module &module = live().modules[handle];
  require(module.functions.contains(&required(name)), CUDA_ERROR_NOT_FOUND,
          "the module has no kernel named ", name);
  required(result) = module.functions.at(name);
}

uint32_t mostThreadsOf(const Kernel &kernel) {
  return volume(kernel.requiredBlock.value_or(kernel.largestBlock.value_or(Dim3{1024, 1, 1})));
}

uint32_t attributeOf(const Function &function, CUfunction_attribute attribute) {
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return mostThreadsOf(function.kernel);
  case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
    return function.kernel.staticSharedBytes;
  case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
    return function.kernel.localBytes;
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    return function.dynamicSharedLimit;
  case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
    return function.allowsLargeClusters;
  case CU_FUNC_ATTRIBUTE_NUM_REGS: // Only `ptxas` knows.
    return 0;
  default:
    refuse(CUDA_ERROR_INVALID_VALUE, "the emulator has no function attribute ", attribute);
  }
}

void getAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
  required(value) = static_cast<int>(attributeOf(live().functions[handle], attribute));
}

void setAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  Function &function = live().functions[handle];
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    require(value >= 0 &&
                value + function.kernel.staticSharedBytes <= device().sharedBytesPerBlock(),
            CUDA_ERROR_INVALID_VALUE, "kernel ", function.kernel.name, " asks for ", value,
            " bytes of dynamic shared memory; a block can have ", device().sharedBytesPerBlock());
    function.dynamicSharedLimit = value;
  } else if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
    function.allowsLargeClusters = value;
  } else {
    require(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
            CUDA_ERROR_INVALID_VALUE, "the emulator cannot set function attribute ", attribute);
  }
}

/// Counts threads and shared memory. Registers are not counted, as only `ptxas` knows them.
int blocksPerSm(const Function &function, uint64_t threads, uint64_t dynamicSharedBytes) {
  if (threads == 0 || threads > mostThreadsOf(function.kernel) ||
      dynamicSharedBytes > function.dynamicSharedLimit)
    return 0;
  return static_cast<int>(
      std::min<uint64_t>({16, device().threadsPerSm() / roundUp(threads, warpSize),
                          (device().sharedBytesPerBlock() + reservedSharedBytes) /
                              (function.kernel.dynamicSharedStart() + dynamicSharedBytes)}));
}

void getBlockOccupancy(int *blocks, CUfunction handle, int threads, size_t dynamicSharedBytes) {
  required(blocks) = blocksPerSm(live().functions[handle], threads, dynamicSharedBytes);
}

void checkCluster(const Function &function, const std::optional<Dim3> &cluster) {
  const Kernel &kernel = function.kernel;
  constexpr CUresult result = CUDA_ERROR_INVALID_CLUSTER_SIZE;
  require(cluster || !kernel.needsCluster, result, "the kernel needs the size of its clusters");
  if (!cluster)
    return;
  require(kernel.requiredCluster.value_or(*cluster) == *cluster, result,
          "the kernel was not built for clusters of ", toString(*cluster));
  uint32_t limit = device().settings.computeCapability < 90 ? 1
                   : function.allowsLargeClusters           ? 16
                                                            : 8;
  require(volume(*cluster) >= 1 && std::ranges::max(*cluster) <= limit && volume(*cluster) <= limit,
          result, "a cluster of ", toString(*cluster), " does not have 1 to ", limit, " blocks");
}

LaunchShape shapeOf(const CUlaunchConfig &config, const Function &function) {
  LaunchShape shape{{config.gridDimX, config.gridDimY, config.gridDimZ},
                    {config.blockDimX, config.blockDimY, config.blockDimZ}};
  shape.dynamicSharedBytes = config.sharedMemBytes;
  std::optional<Dim3> cluster = function.kernel.requiredCluster;
  for (const CUlaunchAttribute &attribute : std::span(config.attrs, config.numAttrs)) {
    const auto &size = attribute.value.clusterDim;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      cluster = Dim3{size.x, size.y, size.z};
    else if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
      shape.isCooperative = attribute.value.cooperative;
    else if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      shape.mayStartEarly = attribute.value.programmaticStreamSerializationAllowed;
  }
  checkCluster(function, cluster);
  shape.cluster = cluster.value_or(shape.cluster);
  for (int axis = 0; axis < 3; ++axis)
    require(shape.grid[axis] % shape.cluster[axis] == 0, CUDA_ERROR_INVALID_CLUSTER_SIZE,
            "the grid ", toString(shape.grid), " is not a multiple of the cluster ",
            toString(shape.cluster));
  return shape;
}

/// A cluster with more blocks than the device has SMs still runs, alone.
void getClusterOccupancy(int *clusters, CUfunction handle, const CUlaunchConfig *config) {
  const Function &function = live().functions[handle];
  LaunchShape shape = shapeOf(required(config), function);
  required(clusters) =
      blocksPerSm(function, volume(shape.block), shape.dynamicSharedBytes) *
      std::max(device().settings.smCount / static_cast<int>(volume(shape.cluster)), 1);
}

void checkLimits(const LaunchShape &shape, const Function &function) {
  const Kernel &kernel = function.kernel;
  constexpr CUresult result = CUDA_ERROR_INVALID_VALUE;
  for (int axis = 0; axis < 3; ++axis) {
    require(shape.grid[axis] >= 1 && shape.grid[axis] <= largestGrid[axis], result, "the grid ",
            toString(shape.grid), " is empty or beyond ", toString(largestGrid));
    require(shape.block[axis] >= 1 && shape.block[axis] <= largestBlock[axis], result, "the block ",
            toString(shape.block), " is empty or beyond ", toString(largestBlock));
  }
  require(volume(shape.block) <= std::min(mostThreadsOf(kernel), 1024U) &&
              kernel.requiredBlock.value_or(shape.block) == shape.block,
          result, "kernel ", kernel.name, " cannot run in blocks of ", toString(shape.block));
  require(shape.dynamicSharedBytes <= function.dynamicSharedLimit, result, "kernel ", kernel.name,
          " is given ", shape.dynamicSharedBytes,
          " bytes of dynamic shared memory, but its limit is ", function.dynamicSharedLimit);
  uint64_t resident = blocksPerSm(function, volume(shape.block), shape.dynamicSharedBytes);
  require(!shape.isCooperative || volume(shape.grid) <= resident * device().settings.smCount,
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "the grid's blocks cannot all run at once");
}

std::vector<uint8_t> packParameters(const Kernel &kernel, void **values, void **extra) {
  std::vector<uint8_t> packed(kernel.parameterBytes);
  if (values) {
    for (auto [offset, bytes] : kernel.parameters)
      std::memcpy(packed.data() + offset, &required(static_cast<uint8_t *>(*values++)), bytes);
    return packed;
  }
  const uint8_t *buffer = nullptr;
  size_t size = 0;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = static_cast<const uint8_t *>(extra[1]);
    else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = required(static_cast<size_t *>(extra[1]));
  }
  require(packed.empty() || (buffer && size >= packed.size()), CUDA_ERROR_INVALID_VALUE, "kernel ",
          kernel.name, " needs ", packed.size(), " bytes of parameters");
  std::copy_n(buffer, packed.size(), packed.begin());
  return packed;
}

void launch(const CUlaunchConfig *config, CUfunction handle, void **values, void **extra) {
  const Function &function = live().functions[handle];
  LaunchShape shape = shapeOf(required(config), function);
  checkLimits(shape, function);
  submit(config->hStream, [=, parameters = packParameters(function.kernel, values, extra)] {
    Grid(live().functions[handle].kernel, shape, parameters, device().settings, device().memory,
         device().overlap)
        .run();
  });
}

} // namespace

void addLaunchFunctions(runtime::Driver &driver) {
  entry<load>(driver.cuModuleLoadDataEx);
  entry<unload>(driver.cuModuleUnload);
  entry<getFunction>(driver.cuModuleGetFunction);
  entry<getAttribute>(driver.cuFuncGetAttribute);
  entry<setAttribute>(driver.cuFuncSetAttribute);
  entry<getBlockOccupancy>(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor);
  entry<getClusterOccupancy>(driver.cuOccupancyMaxActiveClusters);
  entry<launch>(driver.cuLaunchKernelEx);
}

} // namespace heddle::emulator
