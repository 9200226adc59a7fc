#include "api/jit/Dispatcher.h"

#include "runtime/plan/Message.h"

namespace heddle::api {
namespace {

std::optional<std::size_t> findPersisting(const plan::Signature &signature,
                                          const std::string &name) {
  if (name.empty())
    return std::nullopt;
  const plan::Parameter *tensor = signature.find(name);
  if (!tensor || tensor->isScalar())
    fail("cannot keep '", name, "' in the L2: '", signature.name, "' has no tensor of that name");
  return tensor - signature.parameters.data();
}

} // namespace

void ContextState::checkAddress(std::uint64_t address, std::string_view name) {
  std::atomic<std::uint64_t> &known = knownAddresses[address % knownAddresses.size()];
  if (address != 0 && known.load(std::memory_order_relaxed) == address)
    return;
  if (address == 0)
    fail("'", name, "' is a null pointer, but it is not empty");
  device.checkReachable(address, name);
  // The emulator's memory comes from the host's heap, where an address may change sides.
  if (!device.driver().isEmulator)
    known.store(address, std::memory_order_relaxed);
}

void ContextState::checkMemory(const Binding &binding, const Aliasing &aliasing) {
  if (!device.driver().isEmulator)
    binding.refuseHostMemory();
  for (std::size_t index = 0; index < binding.given.size(); ++index)
    if (!aliasing.extentOf(index).isEmpty() &&
        (!binding.tensorOf(index)->isHost || binding.call.addressOf(index) == 0))
      checkAddress(binding.call.addressOf(index), binding.parameters()[index].name);
}

Dispatcher::Dispatcher(frontend::Program program, Options options)
    : builder(std::move(program), std::move(options)),
      layout(builder.program.signature, builder.fixed),
      persisting(findPersisting(builder.program.signature, builder.options.persist)) {}

ContextState &Dispatcher::contextFor(const Binding &binding, CUstream stream) {
  Device kind = builder.options.device;
  if (kind == Device::automatic && binding.isOnHost())
    kind = Device::emulator;
  if (kind != Device::emulator)
    binding.refuseHostMemory();
  const runtime::Driver &driver = driverOf(kind);

  auto find = [&](std::uint64_t contextId) {
    return contexts.find([&](const ContextState &each) {
      return &each.device.driver() == &driver && each.device.contextId() == contextId;
    });
  };
  auto findPrimary = [&] {
    return primaries.find([&](const runtime::Device &each) { return &each.driver() == &driver; });
  };
  CUcontext handle = runtime::Device::contextOf(driver, stream);
  if (const runtime::Device *primary = handle ? nullptr : findPrimary())
    handle = primary->context();
  if (unsigned long long id = 0; handle && driver.cuCtxGetId(handle, &id) == CUDA_SUCCESS)
    if (ContextState *known = find(id))
      return *known;

  runtime::Device device = runtime::Device::fromContext(driver, handle);
  std::lock_guard lock(contextMutex);
  if (!handle && !findPrimary())
    primaries.add(device);
  if (ContextState *known = find(device.contextId()))
    return *known;
  return contexts.add(device, Platform::on(device, builder.options));
}

runtime::LoadOptions Dispatcher::loadOptionsFor(const runtime::Call &call) const {
  return {.smLimit = builder.options.maxSms,
          .persisting = persisting,
          .persistingBytes = static_cast<std::size_t>(persisting ? call.bytesOf(*persisting) : 0)};
}

std::span<const std::int64_t> Dispatcher::sizesOf(const runtime::Call &call) const {
  return call.slots().first(layout.signature().sizes.size());
}

bool Dispatcher::isMadeFor(const Variant &variant, const runtime::Call &call,
                           const Aliasing &aliasing) const {
  return std::ranges::equal(variant.bucket, sizesOf(call), {}, {}, tuner::bucketOf) &&
         aliasing.hasInPlace(variant.inPlace);
}

std::optional<Selection> Dispatcher::findLoaded(ContextState &context, const runtime::Call &call,
                                                const Aliasing &aliasing) const {
  std::optional<runtime::Choice> choice;
  Variant *found = context.variants.find([&](const Variant &variant) {
    if (variant.isRetired.load(std::memory_order_relaxed) || !isMadeFor(variant, call, aliasing))
      return false;
    choice = variant.code.choose(call);
    return choice && (choice->isPreferred || !variant.canBeBettered);
  });
  return found ? std::optional(Selection{*found, *choice}) : std::nullopt;
}

Selection Dispatcher::select(ContextState &context, const runtime::Call &call,
                             const Aliasing &aliasing) {
  if (std::optional<Selection> warm = findLoaded(context, call, aliasing))
    return *warm;
  std::lock_guard lock(compileMutex);
  if (std::optional<Selection> justLoaded = findLoaded(context, call, aliasing))
    return *justLoaded;

  tuner::Binary binary = builder.obtain(context.platform, call.bindings(), aliasing.inPlace());
  runtime::LoadedKernel code(context.device, std::move(binary.plan), binary.image,
                             loadOptionsFor(call));
  std::optional<runtime::Choice> choice = code.choose(call);
  if (!choice)
    fail(code.whyNot(call));
  std::vector<std::int64_t> bucket;
  std::ranges::transform(sizesOf(call), std::back_inserter(bucket), tuner::bucketOf);
  ++variantCount;
  return {context.variants.add(std::move(bucket), aliasing.inPlace(), std::move(code),
                               binary.configuration, choice->isPreferred),
          *choice};
}

void Dispatcher::retireAllBut(ContextState &context, const runtime::Call &call,
                              const Aliasing &aliasing, const std::string &configuration) {
  std::lock_guard lock(compileMutex);
  context.variants.find([&](Variant &variant) {
    if (variant.configuration != configuration && isMadeFor(variant, call, aliasing) &&
        variant.code.choose(call))
      variant.isRetired = true;
    return false;
  });
}

} // namespace heddle::api
