#include "runtime/emulator/Symbols.h"

#include "runtime/emulator/Grid.h"

#include <charconv>

namespace heddle::emulator {
namespace {

constexpr uint32_t largestSegment = 512 << 10;

/// Makes room for a variable at the end of a segment, and returns its offset.
uint32_t append(uint32_t &segmentBytes, const syntax::Variable &variable) {
  uint64_t offset = roundUp(segmentBytes, variable.alignment);
  if (offset + variable.bytes > largestSegment)
    refuse(CUDA_ERROR_INVALID_PTX, "there is no room for the variable ", variable.name);
  segmentBytes = offset + variable.bytes;
  return offset;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define VALUE(expression)                                                                          \
  []([[maybe_unused]] const Warp &warp, [[maybe_unused]] int lane,                                 \
     [[maybe_unused]] uint64_t argument) -> uint64_t { return expression; }

/// The argument of those whose names end in a dot is the axis.
constexpr std::pair<std::string_view, Preset::Compute> specialRegisters[] = {
    {"%tid.", VALUE(unflatten(warp.index * warpSize + lane, warp.grid.shape.block)[argument])},
    {"%ntid.", VALUE(warp.grid.shape.block[argument])},
    {"%ctaid.", VALUE(warp.block.index[argument])},
    {"%nctaid.", VALUE(warp.grid.shape.grid[argument])},
    {"%clusterid.", VALUE(warp.block.cluster.index[argument])},
    {"%nclusterid.", VALUE(warp.grid.shape.clusterCounts()[argument])},
    {"%cluster_ctaid.", VALUE(unflatten(warp.block.rank, warp.grid.shape.cluster)[argument])},
    {"%cluster_nctaid.", VALUE(warp.grid.shape.cluster[argument])},
    {"%cluster_ctarank", VALUE(warp.block.rank)},
    {"%cluster_nctarank", VALUE(volume(warp.grid.shape.cluster))},
    {"%is_explicit_cluster", VALUE(volume(warp.grid.shape.cluster) > 1)},
    {"%laneid", VALUE(lane)},
    {"%warpid", VALUE(warp.index)},
    {"%nwarpid", VALUE(64)},
    {"%smid", VALUE(warp.block.index[0] % warp.grid.settings.smCount)},
    {"%nsmid", VALUE(warp.grid.settings.smCount)},
    {"%lanemask_eq", VALUE(Mask{1} << lane)},
    {"%lanemask_lt", VALUE(lowBits(lane))},
    {"%lanemask_le", VALUE(lowBits(lane + 1))},
    {"%lanemask_gt", VALUE(~lowBits(lane + 1))},
    {"%lanemask_ge", VALUE(~lowBits(lane))},
    {"%dynamic_smem_size", VALUE(warp.grid.shape.dynamicSharedBytes)},
    {"WARP_SZ", VALUE(warpSize)}};

constexpr Preset::Compute staticSharedAddress = VALUE(warp.block.rank << rankShift | argument);
constexpr Preset::Compute dynamicSharedAddress =
    VALUE(warp.block.rank << rankShift | warp.grid.kernel.dynamicSharedStart());

#undef VALUE

} // namespace

Symbols::Symbols(Kernel &kernel, const syntax::Module &module,
                 const std::map<std::string, uint64_t> &globals)
    : kernel(kernel), module(module), globals(globals), scopes(1) {
  bind("_", {.slot = addSlot("_")});
}

Slot Symbols::addSlot(const std::string &name) {
  kernel.slotNames.push_back(name);
  return kernel.slotNames.size() - 1;
}

Slot Symbols::addPreset(const std::string &name, uint64_t argument, Preset::Compute compute) {
  kernel.presets.push_back({addSlot(name), argument, compute});
  return kernel.presets.back().slot;
}

Slot Symbols::constant(uint64_t value) {
  Slot &slot = constants[value];
  if (slot == sinkSlot)
    slot = addPreset("a constant", value, nullptr);
  return slot;
}

uint32_t Symbols::addLabel() {
  kernel.labels.push_back(0);
  return kernel.labels.size() - 1;
}

void Symbols::bind(const std::string &name, Symbol symbol) {
  if (!scopes.back().symbols.emplace(name, std::move(symbol)).second)
    refuse(CUDA_ERROR_INVALID_PTX, name, " is declared twice");
}

Symbols::Symbol Symbols::place(const syntax::Variable &variable) {
  switch (variable.space) {
  case Space::Register:
    return {.slot = addSlot(variable.name), .bits = variable.type.bits * variable.type.count};
  case Space::Shared:
    if (variable.bytes == 0) {
      kernel.dynamicSharedAlignment =
          std::max<uint32_t>(kernel.dynamicSharedAlignment, variable.alignment);
      return {Symbol::Variable, Space::Shared, addPreset(variable.name, 0, dynamicSharedAddress)};
    }
    return {Symbol::Variable, Space::Shared,
            addPreset(variable.name,
                      reservedSharedBytes + append(kernel.staticSharedBytes, variable),
                      staticSharedAddress)};
  case Space::Global:
    if (!globals.contains(variable.name))
      refuse(CUDA_ERROR_INVALID_PTX, variable.name, " must be declared outside functions");
    return {Symbol::Variable, Space::Global, constant(globals.at(variable.name))};
  default:
    return {Symbol::Variable, Space::Local, constant(append(kernel.localBytes, variable))};
  }
}

void Symbols::declare(const syntax::Variable &variable) {
  if (variable.registerCount)
    scopes.back().registerRanges[variable.name] = &variable;
  else
    bind(variable.name, place(variable));
}

void Symbols::declareKernelParameter(const syntax::Variable &parameter) {
  uint32_t offset = append(kernel.parameterBytes, parameter);
  kernel.parameters.push_back({offset, static_cast<uint32_t>(parameter.bytes)});
  bind(parameter.name, {Symbol::Variable, Space::Param, constant(offset)});
}

std::optional<Symbols::Symbol> Symbols::findInModule(const std::string &name) {
  for (const syntax::Variable &variable : module.variables)
    if (variable.name == name)
      return place(variable);
  for (auto [stem, compute] : specialRegisters) {
    uint64_t axis = name.back() - 'x';
    bool hasAxis = stem.ends_with('.');
    if (name.starts_with(stem) && name.size() == stem.size() + hasAxis && (!hasAxis || axis < 3))
      return Symbol{Symbol::Variable, Space::Register, addPreset(name, axis, compute)};
  }
  return std::nullopt;
}

const Symbols::Symbol &Symbols::find(const std::string &name) {
  size_t digits = name.find_last_not_of("0123456789") + 1;
  uint64_t number = UINT64_MAX;
  std::from_chars(name.data() + digits, name.data() + name.size(), number);
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (auto found = scope->symbols.find(name); found != scope->symbols.end())
      return found->second;
    auto range = scope->registerRanges.find(name.substr(0, digits));
    if (range != scope->registerRanges.end() && number < range->second->registerCount)
      return scope->symbols[name] = place({Space::Register, name, range->second->type});
  }
  std::optional<Symbol> symbol = findInModule(name);
  if (!symbol)
    refuse(CUDA_ERROR_INVALID_PTX, "unknown name ", name);
  return scopes.front().symbols[name] = *symbol;
}

} // namespace heddle::emulator
