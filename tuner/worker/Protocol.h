#pragma once

#include "runtime/tensor/Layout.h"

#include <cstring>

/// What the tuner and `heddle-worker` say to each other. Both come from one build, so values cross
/// the socket as they lie in memory. Each request gets one reply, which starts with a `Status`.
namespace heddle::tuner {

constexpr int protocolVersion = 3;
/// The worker's descriptors for the socket and for the file in memory that the two share.
constexpr int socketDescriptor = 3, inputsDescriptor = 4;

enum class Command : std::uint8_t {
  /// Version, `DeviceChoice`. Sent first, so that the context is made while the inputs are copied.
  Open,
  /// `Workload`.
  Place,
  /// Ids to unload, its own id, `Binary::launch`, manifest, image.
  Load,
  /// Ids to unload, its own id, the ids of its pieces.
  Join,
  /// Id, whether an earlier worker adopted it. Runs it, and keeps its results for later runs to be
  /// compared with.
  Adopt,
  /// Id, a `Pace`, a `Probe` for each result. Answers with a `Finding` for each, and if the
  /// workspace's guard is whole.
  Check,
  /// Ids, seconds for each, whether to measure energy. Answers with seconds and joules for each.
  Time,
  /// Puts back the inputs, which a stray store may have hit.
  Restore,
};

/// After anything but `Done` comes a message, and the worker exits.
enum class Status : std::uint8_t { Done, KernelFault, Failure };

struct DeviceChoice {
  bool isEmulator = false;
  int ordinal = 0;
  /// The SMs that the caller's context has, or 0 for all.
  int smLimit = 0;
};

/// One tensor of the call, as the caller laid it out.
struct Placement {
  std::size_t parameter;
  DType type;
  bool isOutput;
  Dims shape, strides;
  /// The caller's address, whose alignment the copies keep.
  std::uint64_t address;
  /// The span of its bytes, which starts `first` (0 or less) from the address.
  std::int64_t first, bytes;
  /// For an input or a source, where the span lies in the shared file.
  std::int64_t fileOffset;
  /// For an input, the output that is the same view, or -1.
  std::int64_t overwrittenBy = -1;
};

/// An output, or a temporary whose `address` is its offset in the workspace.
struct Result {
  Placement placement;
  /// The launches that write it.
  std::size_t firstLaunch = 0, lastLaunch = 0;
  /// Later results are computed from it, so the reference needs the adopted run's.
  bool isSource = false;
};

enum class Pace : std::uint8_t {
  /// As a call runs. Only outputs are compared.
  Whole,
  /// Each result is compared once it is written, and then replaced by the adopted one. So every
  /// launch of every candidate reads the same values, which are those that the reference read.
  LaunchByLaunch,
  /// As a call runs, but compared with its own launches made one at a time, and not the adopted.
  BothWays,
};

struct Workload {
  std::vector<Placement> tensors;
  std::vector<Result> results;
  /// Sizes and scalars.
  std::vector<std::pair<std::string, Number>> values;

  Pace pace() const {
    return std::ranges::any_of(results, &Result::isSource) ? Pace::LaunchByLaunch : Pace::Whole;
  }
};

/// What to look for in one result. Elements are counted from the start of its span.
struct Probe {
  /// An element may differ from the adopted one's x by `absolute + relative * |x|`.
  double absolute = 0, relative = 0;
  std::vector<std::int64_t> samples;
  /// A NaN differs even from the adopted one's NaN.
  bool suspectsNan = false;
};

struct Finding {
  /// Over the span and the guards on both sides: the elements that are no part of the tensor, those
  /// that neither run wrote, those that only the adopted run wrote, and those that differ.
  std::int64_t gaps = 0, untouched = 0, unwritten = 0, differing = 0;
  /// Some of those that differ.
  std::vector<std::int64_t> suspects;
  std::vector<std::uint64_t> sampleBits, suspectBits;
};

void fields(Workload &value, auto &&each) { each(value.tensors, value.results, value.values); }
void fields(Probe &value, auto &&each) {
  each(value.absolute, value.relative, value.samples, value.suspectsNan);
}
void fields(Finding &value, auto &&each) {
  each(value.gaps, value.untouched, value.unwritten, value.differing, value.suspects,
       value.sampleBits, value.suspectBits);
}
template <typename First, typename Second>
void fields(std::pair<First, Second> &value, auto &&each) {
  each(value.first, value.second);
}

class Packet {
public:
  Packet() = default;
  template <typename... Values>
  static Packet of(Values... values) {
    Packet packet;
    (packet.put(values), ...);
    return packet;
  }

  template <typename Value>
  Value take() {
    Value value{};
    get(value);
    return value;
  }

  /// Both fail only if the other side has gone.
  bool send(int socket) const;
  static std::optional<Packet> receive(int socket);

private:
  template <typename Value>
  void put(Value &value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
    } else if constexpr (std::ranges::range<Value>) {
      std::size_t size = value.size();
      put(size);
      for (auto &element : value)
        put(element);
    } else {
      fields(value, [&](auto &...parts) { (put(parts), ...); });
    }
  }

  template <typename Value>
  void get(Value &value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      requireBytes(sizeof value);
      std::memcpy(&value, bytes.data() + position, sizeof value);
      position += sizeof value;
    } else if constexpr (std::ranges::range<Value>) {
      auto size = take<std::size_t>();
      requireBytes(size);
      value.resize(size);
      for (auto &element : value)
        get(element);
    } else {
      fields(value, [&](auto &...parts) { (get(parts), ...); });
    }
  }

  void requireBytes(std::size_t count) const;

  std::string bytes;
  std::size_t position = 0;
};

} // namespace heddle::tuner
