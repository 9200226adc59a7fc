#pragma once

#include "runtime/launch/LoadedKernel.h"

#include <atomic>

namespace heddle::runtime {

/// Where launches go, and what they keep in the L2, if the window has any bytes.
struct Queue {
  CUstream stream = nullptr;
  CUaccessPolicyWindow window = {};
};

/// The launches of one variant, ready to enqueue.
///
/// A call's slots go through a tape, whose results are laid out as *arguments*: words, which hold
/// grids and scalars, and encoded tensor maps. Programs repeat their calls, so the arguments of
/// recent calls are kept in a small table, found by a hash of the slots. A thread borrows an entry
/// for the length of its launches; if another thread has it, it works on its own stack instead.
class LoadedVariant {
public:
  LoadedVariant(const Device &device, CUmodule module, const CallLayout &layout,
                const plan::Variant &variant, const LoadOptions &options);

  /// The context must be current.
  void launch(const Call &call, CUdeviceptr workspace, const Queue &queue) const;

  std::optional<int> residentClusters(std::size_t launch) const {
    return launches.at(launch).residentClusters;
  }

private:
  using Slot = plan::Tape::Slot;

  struct Word {
    Slot slot;
    /// The slot holds the bits of a `double`, and the kernel takes a `float`.
    bool isNarrowedToFloat = false;
  };

  struct TensorMap {
    const plan::TensorMapArgument *declared;
    Slot address;
    std::vector<Slot> shape, strideBytes;
  };

  struct Place {
    bool isTensorMap;
    std::size_t index;
    bool isStep = false;
  };

  struct Launch {
    const plan::Launch *declared;
    CUfunction function = nullptr;
    Slot clusters = 0;
    std::size_t gridWord = 0, repeatsWord = 0;
    bool overlapsPrevious = false;
    std::optional<int> residentClusters;
    std::vector<Place> arguments;
  };

  struct Arguments {
    std::uint64_t *words;
    CUtensorMap *maps;
  };

  struct Recent {
    std::atomic_flag isBorrowed;
    bool isFilled = false;
    CUdeviceptr workspace = 0;
    std::vector<std::int64_t> slots;
    std::vector<std::uint64_t> words;
    std::vector<CUtensorMap> maps;
  };

  Place add(const plan::Argument &argument, const CallLayout &layout);
  void evaluate(const Call &call, CUdeviceptr workspace, Arguments arguments) const;
  void encode(const TensorMap &map, const plan::Tape::Values &values, CUtensorMap &encoded) const;
  void enqueue(Arguments arguments, const Queue &queue) const;

  const Driver &driver;
  plan::Tape tape;
  std::vector<Word> words;
  std::vector<TensorMap> maps;
  std::vector<Launch> launches;
  mutable std::array<Recent, 32> recents;
};

} // namespace heddle::runtime
