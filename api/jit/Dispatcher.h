#pragma once

#include "api/jit/Aliasing.h"
#include "api/jit/GrowingList.h"
#include "api/jit/KernelBuilder.h"
#include "runtime/driver/MemoryPool.h"
#include "runtime/launch/LoadedKernel.h"

/// From a call to the code that serves it.
///
/// A kernel keeps a `ContextState` for each context that it has met, and there a `Variant` for each
/// class of calls. A warm call walks the two lists and takes the first variant of its size bucket
/// whose guards and preferences hold: no lock, no allocation, no cache. Only if there is none does
/// it take the lock and ask the `KernelBuilder`. Nothing is unloaded while the kernel lives,
/// because another thread may be about to launch it.
namespace heddle::api {

struct Variant {
  std::vector<std::int64_t> bucket;
  /// The pairs that it was made for.
  std::vector<plan::InPlace> inPlace;
  runtime::LoadedKernel code;
  std::string configuration;
  /// False if it missed the preferences of the very call that it was made for, so that compiling
  /// again would not help.
  bool canBeBettered = true;
  /// Set once a search has found a better configuration.
  std::atomic<bool> isRetired = false;
  /// The largest copy of aliased inputs that was found to be fast enough beside it.
  std::atomic<std::uint64_t> cheapCopyBytes = 0;
};

struct ContextState {
  runtime::Device device;
  Platform platform;
  runtime::MemoryPool pool{device};
  GrowingList<Variant> variants = {};
  /// Addresses that the driver has vouched for. Asking again would cost more than all the rest.
  std::array<std::atomic<std::uint64_t>, 509> knownAddresses = {};

  /// Refuses tensors that the device cannot reach.
  void checkMemory(const Binding &binding, const Aliasing &aliasing);
  void checkAddress(std::uint64_t address, std::string_view name);
};

struct Selection {
  Variant &variant;
  runtime::Choice choice;
};

class Dispatcher {
public:
  Dispatcher(frontend::Program program, Options options);

  KernelBuilder builder;
  const runtime::CallLayout layout;
  std::atomic<std::int64_t> variantCount = 0;

  /// Where a call runs: in the stream's context, else the thread's, else the first GPU's.
  ContextState &contextFor(const Binding &binding, CUstream stream);

  /// Compiles if it must. The call is finished.
  Selection select(ContextState &context, const runtime::Call &call, const Aliasing &aliasing);

  /// Makes later calls like this one look for the configuration that a search has just found.
  void retireAllBut(ContextState &context, const runtime::Call &call, const Aliasing &aliasing,
                    const std::string &configuration);

private:
  runtime::LoadOptions loadOptionsFor(const runtime::Call &call) const;
  std::span<const std::int64_t> sizesOf(const runtime::Call &call) const;
  bool isMadeFor(const Variant &variant, const runtime::Call &call, const Aliasing &aliasing) const;
  std::optional<Selection> findLoaded(ContextState &context, const runtime::Call &call,
                                      const Aliasing &aliasing) const;

  /// The parameter to keep in the L2.
  const std::optional<std::size_t> persisting;
  /// The first GPU's primary context, and the emulator's, kept for threads that have no context.
  GrowingList<runtime::Device> primaries;
  GrowingList<ContextState> contexts;
  std::mutex contextMutex, compileMutex;
};

} // namespace heddle::api

class heddle::Kernel::State : public api::Dispatcher {
public:
  using Dispatcher::Dispatcher;
};
