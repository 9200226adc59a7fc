#pragma once

#include "heddle/tensor.h"

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct CUstream_st; // NOLINT(readability-identifier-naming)

/// Heddle for C++20. Faults are thrown as `heddle::Error`.
///
///     auto linear = heddle::Kernel::fromFile("linear.hd");
///     heddle::TensorView x{xPtr, heddle::DType::bf16, {m, k}};
///     ...
///     linear({x, w, bias}, {y}, stream);
namespace heddle {

/// A `CUstream` or a `cudaStream_t`.
using Stream = CUstream_st *;

enum class Device : std::uint8_t {
  /// The GPU, unless every tensor of a call is marked as host memory.
  automatic,
  gpu,
  /// Interprets the generated PTX on the CPU: slow, but it checks every access.
  emulator,
};

HEDDLE_API const char *version();

/// Whether there is a driver, and a GPU that Heddle supports.
HEDDLE_API bool hasGpu();

struct Options {
  /// Needed only if the source has several kernels.
  std::string kernel;
  /// Sizes and integer scalars to compile in. Every call must agree with them.
  std::map<std::string, std::int64_t> fixed;
  /// Pins a line of `Kernel::configurations`, or some of its `key=value` fields.
  std::string configuration;
  /// Such as "sm_80". By default the device's own.
  std::string arch;
  Device device = Device::automatic;
  /// The cache's file, or ":none:". By default `HEDDLE_CACHE`, else in the XDG cache folder.
  std::string cache;
  /// Lets FP8 products accumulate in the tensor cores' reduced precision.
  bool fastAccum = false;
  /// Forbids floating-point atomics.
  bool deterministic = false;
  /// Makes it an error if a cause that `explain` names makes a launch much slower.
  bool requireFast = false;
  /// Schedules, sizes grids and tunes for no more SMs than this. 0 for all that the context has.
  int maxSms = 0;
  /// The name of a tensor to keep in the L2 from call to call. A part of the context's L2 is set
  /// aside for it until the kernel and its plans are gone.
  std::string persist;
};

struct Parameter {
  std::string name;
  DType type = DType::f32;
  /// As declared, such as {"M", "K"}. An input with no dimensions is a scalar.
  std::vector<std::string> shape;
  bool isOutput = false;
  bool isSparse = false;
  std::optional<std::variant<std::int64_t, double>> defaultValue;
};

enum class Objective : std::uint8_t { time, energy };

struct TuneProgress {
  /// Of the budget, or of the candidates if they will run out first.
  double fraction = 0;
  int measured = 0;
  /// 0 until a candidate has passed.
  double bestSeconds = 0;
};

struct TuneOptions {
  std::chrono::duration<double> budget = std::chrono::seconds(10);
  Objective objective = Objective::time;
  /// Measures every configuration that `configurations` lists, whatever the budget.
  bool exhaustive = false;
  /// Searches again, whatever the cache knows of this case.
  bool fresh = false;
  /// The inputs are copied once the work on this stream is done.
  Stream stream = nullptr;
  /// Called now and then. The search stops with its best so far if this returns false.
  std::function<bool(const TuneProgress &)> progress;
};

struct TuneResult {
  std::string configuration;
  /// The time of a call with that configuration, and with the untuned one.
  double seconds = 0, defaultSeconds = 0;
  /// Candidates that were tried, and those of them that did not compile, faulted or were wrong.
  int measured = 0, failed = 0;
};

struct Statistics {
  /// Runs of the compiler, and cubins taken from the cache instead.
  std::int64_t compiles = 0, cacheHits = 0;
  /// Modules that the kernel holds on devices.
  std::int64_t variants = 0;
};

/// Device memory for a kernel's temporaries, aligned to 256 bytes.
struct Workspace {
  void *data = nullptr;
  std::size_t bytes = 0;
};

/// A kernel made ready for one set of sizes and strides. It may be used from any thread, and
/// outlive its `Kernel`.
class Plan {
public:
  /// In the order of the kernel's outputs.
  HEDDLE_API const std::vector<Dims> &outputShapes() const;
  HEDDLE_API std::size_t workspaceBytes() const;

  /// Never allocates, locks or compiles. Addresses and floating-point scalars may differ from
  /// those given to `prepare`; a call that would need other code is refused.
  HEDDLE_API void launch(Arguments inputs, Arguments outputs, Stream stream = nullptr,
                         Workspace workspace = {}) const;

  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state(std::move(state)) {}

private:
  std::shared_ptr<const State> state;
};

struct Gradient;

/// A checked kernel, which compiles as calls need it to. Copies share their code, and any thread
/// may use one at any time. A graph that has captured a call keeps its code loaded.
class Kernel {
public:
  /// These parse and check, and need no GPU.
  HEDDLE_API static Kernel fromFile(const std::string &path, const Options &options = {});
  HEDDLE_API static Kernel fromSource(std::string_view source, const Options &options = {});

  HEDDLE_API const std::string &name() const;
  /// Inputs, then outputs.
  HEDDLE_API std::vector<Parameter> parameters() const;

  /// Enqueues the kernel on `stream`, in its context. Sizes that no tensor settles go among the
  /// inputs, by name. Without a workspace, one is allocated in stream order if it is needed.
  HEDDLE_API void operator()(Arguments inputs, Arguments outputs, Stream stream = nullptr,
                             Workspace workspace = {}) const;

  /// For a caller with an allocator of its own. Enqueues the kernel and returns 0 or, if the
  /// workspace is too small, enqueues nothing and returns the bytes that it must have.
  [[nodiscard]] HEDDLE_API std::size_t tryCall(Arguments inputs, Arguments outputs,
                                               Stream stream = nullptr,
                                               Workspace workspace = {}) const;

  /// Compiles and loads now. Outputs that are left out are taken to be dense and aligned.
  HEDDLE_API Plan prepare(Arguments inputs, Arguments outputs = {}, Stream stream = nullptr) const;

  /// Searches on copies of the inputs, and stores the winner for later calls and processes.
  HEDDLE_API TuneResult tune(Arguments inputs, Arguments outputs = {},
                             const TuneOptions &options = {}) const;

  /// These three need no device, and named sizes may stand in for tensors.
  HEDDLE_API std::vector<Dims> outputShapes(Arguments arguments) const;
  /// The JSON of `heddle explain --json`.
  HEDDLE_API std::string explain(Arguments arguments = {}) const;
  /// The legal configurations, best guess first.
  HEDDLE_API std::vector<std::string> configurations(Arguments arguments = {}) const;

  HEDDLE_API Statistics statistics() const;

  /// Derives the gradients of these inputs, or of all input tensors that have one. Needs no device.
  /// With `reuse`, the backward kernel can overwrite saved tensors; see `Gradient::reusable`.
  HEDDLE_API Gradient gradient(const std::vector<std::string> &wrt = {}, bool reuse = false) const;

  class State;
  explicit Kernel(std::shared_ptr<State> state) : state(std::move(state)) {}

private:
  std::shared_ptr<State> state;
};

/// The two kernels of `heddle grad`. They have the options of the original, but for its
/// configuration.
struct Gradient {
  /// As the original, with any temporaries that it saves as further outputs.
  Kernel forward;
  /// Takes the original's inputs, then `saved`, and then the gradient of each floating-point
  /// output. It gives the gradients of `wrt`.
  Kernel backward;
  std::vector<std::string> wrt;
  /// Outputs of `forward`.
  std::vector<std::string> saved;
  /// Some of those. With `reuse`, `backward` has one more output for each, in place of workspace.
  /// Pass that tensor itself for it.
  std::vector<std::string> reusable;
  std::string source;
};

/// A point in a `Queue`'s work.
class Event {
public:
  /// Until the work before it is done.
  HEDDLE_API void wait() const;

  struct State;
  explicit Event(std::shared_ptr<State> state) : state(std::move(state)) {}

private:
  std::shared_ptr<State> state;
};

/// Recorded calls. Their tensors and workspaces must outlive it.
class Graph {
public:
  /// Enqueues them again, at the cost of one launch.
  HEDDLE_API void launch(Stream stream = nullptr) const;

  struct State;
  explicit Graph(std::shared_ptr<State> state) : state(std::move(state)) {}

private:
  std::shared_ptr<State> state;
};

/// A stream of its own, for programs without the CUDA toolkit. It runs beside the default stream.
class Queue {
public:
  HEDDLE_API explicit Queue(Device device = Device::gpu);

  HEDDLE_API Stream stream() const;
  HEDDLE_API Event mark() const;
  /// Records what `calls` enqueues on `stream()`, and runs none of it.
  HEDDLE_API Graph capture(const std::function<void()> &calls) const;

private:
  struct State;
  std::shared_ptr<State> state;
};

/// Device memory, for programs without the CUDA toolkit. Copies wait for the device.
class Buffer {
public:
  HEDDLE_API explicit Buffer(std::size_t bytes, Device device = Device::gpu);

  /// Memory that the GPU compresses on its way to DRAM, which is faster for data with many equal
  /// words. Where the GPU does not grant that, it is plain memory.
  HEDDLE_API static Buffer compressible(std::size_t bytes, Device device = Device::gpu);
  HEDDLE_API bool isCompressible() const;

  template <typename Element>
  explicit Buffer(const std::vector<Element> &values, Device device = Device::gpu)
      : Buffer(values.size() * sizeof(Element), device) {
    write(values.data(), size());
  }

  HEDDLE_API void *data() const;
  HEDDLE_API std::size_t size() const;
  HEDDLE_API void write(const void *from, std::size_t bytes);
  HEDDLE_API void read(void *to, std::size_t bytes) const;
  /// Waits for the event alone. Later work in its queue goes on, and must leave these bytes alone.
  HEDDLE_API void read(void *to, std::size_t bytes, std::size_t offset, const Event &after) const;

  template <typename Element>
  std::vector<Element> read() const {
    std::vector<Element> values(size() / sizeof(Element));
    read(values.data(), values.size() * sizeof(Element));
    return values;
  }

private:
  struct State;
  explicit Buffer(std::shared_ptr<State> state) : state(std::move(state)) {}
  std::shared_ptr<State> state;
};

/// A dense row-major tensor in host memory.
struct Array {
  DType type = DType::f32;
  Dims shape;
  std::vector<std::byte> bytes;
};

/// Reads `x.npy`, `x.npz:NAME` or `x.safetensors:NAME`, as the tool reads its inputs: in the file's
/// own type, or converted to `type`.
HEDDLE_API Array readTensor(const std::string &location, std::optional<DType> type = {});

/// Compresses a tensor in host memory to the layout of a `sparse` parameter. With `prune` it keeps
/// the two largest of each four; without, a group with more than two non-zeros is an error.
HEDDLE_API std::vector<std::byte> sparsify(const TensorView &dense, bool prune = false);

} // namespace heddle
