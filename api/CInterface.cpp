#include "heddle/heddle_c.h"

#include "api/GradientReport.h"
#include "api/Json.h"
#include "heddle/heddle.h"
#include "runtime/driver/Capture.h"
#include "runtime/driver/StreamOrder.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/Layout.h"

#include <cstring>
#include <memory_resource>

using namespace heddle;
using api::Json;

struct HeddleKernel {
  Kernel kernel;
};
struct HeddlePlan {
  Plan plan;
  std::vector<DType> outputTypes;
};
struct HeddleBuffer {
  Buffer buffer;
};

static_assert(HEDDLE_B1 == static_cast<int>(DType::b1));
static_assert(HEDDLE_EMULATOR == static_cast<int>(Device::emulator));
static_assert(sizeof(HeddleArgument) == 176, "the Python package packs these bytes");

namespace {

thread_local std::string lastError;

/// No exception may cross into C.
template <typename Work>
int guarded(const Work &work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::bad_alloc &) {
    lastError = "out of memory";
  } catch (const std::exception &fault) {
    lastError = fault.what();
  }
  return 1;
}

template <typename Pointee>
Pointee &required(Pointee *pointer, std::string_view name) {
  if (!pointer)
    fail("'", name, "' is a null pointer");
  return *pointer;
}

/// Runs `work`, and hands the JSON that it returns to the caller.
template <typename Work>
int report(char **json, const Work &work) noexcept {
  return guarded([&] {
    required(json, "json") = nullptr;
    *json = strdup(work().c_str());
    if (!*json)
      throw std::bad_alloc();
  });
}

/// Fields that the caller's release did not have stay zero.
template <typename Settings>
Settings readSettings(const Settings *given) {
  Settings settings{};
  if (given && given->size < sizeof(std::size_t))
    fail("the options' first field must be set to their size");
  if (given)
    std::memcpy(&settings, given, std::min(given->size, sizeof settings));
  return settings;
}

std::string textOf(const char *text) { return text ? text : ""; }

Device deviceOf(int device) {
  if (device < HEDDLE_AUTOMATIC || device > HEDDLE_EMULATOR)
    fail(device, " is no HeddleDevice");
  return static_cast<Device>(device);
}

TensorView viewOf(const HeddleArgument &argument) {
  if (argument.kind != HEDDLE_TENSOR || argument.type < 0 || argument.type > HEDDLE_B1 ||
      argument.rank < 0 || argument.rank > HEDDLE_MAX_RANK)
    fail("the argument '", textOf(argument.name), "' has kind ", argument.kind, ", type ",
         argument.type, " and rank ", argument.rank, ", which make no tensor");
  std::size_t rank = argument.rank;
  TensorView view(argument.data, static_cast<DType>(argument.type), std::span(argument.shape, rank),
                  std::span(argument.strides, argument.flags & HEDDLE_STRIDED ? rank : 0));
  view.isHost = argument.flags & HEDDLE_HOST;
  return view;
}

void describe(const TensorView &view, HeddleArgument &argument) {
  argument = {.name = argument.name,
              .type = static_cast<int>(view.type),
              .rank = static_cast<int>(view.shape.size()),
              .flags =
                  (view.strides.empty() ? 0 : HEDDLE_STRIDED) | (view.isHost ? HEDDLE_HOST : 0),
              .data = view.data};
  std::ranges::copy(view.shape, argument.shape);
  std::ranges::copy(view.strides, argument.strides);
}

/// C's arguments as C++'s, on the stack unless there are very many.
class ArgumentList {
public:
  ArgumentList(const HeddleArgument *arguments, std::size_t count) {
    list.reserve(count);
    for (const HeddleArgument &each :
         std::span(count ? &required(arguments, "arguments") : nullptr, count))
      list.emplace_back(each.name ? each.name : "",
                        each.kind == HEDDLE_INTEGER ? Argument(each.integer)
                        : each.kind == HEDDLE_REAL  ? Argument(each.real)
                                                    : Argument(viewOf(each)));
  }

  operator Arguments() const { return {list.data(), list.size()}; }

private:
  alignas(Argument) std::array<std::byte, 32 * sizeof(Argument)> stack;
  std::pmr::monotonic_buffer_resource memory{stack.data(), stack.size()};
  std::pmr::vector<Argument> list{&memory};
};

Options optionsOf(const HeddleOptions *given) {
  HeddleOptions settings = readSettings(given);
  Options options{.kernel = textOf(settings.kernel),
                  .configuration = textOf(settings.configuration),
                  .arch = textOf(settings.arch),
                  .device = deviceOf(settings.device),
                  .cache = textOf(settings.cache),
                  .fastAccum = settings.fastAccum != 0,
                  .deterministic = settings.deterministic != 0,
                  .requireFast = settings.requireFast != 0,
                  .maxSms = settings.maxSms,
                  .persist = textOf(settings.persist)};
  ArgumentList fixed(settings.fixed, settings.fixedCount);
  for (const Argument &each : Arguments(fixed)) {
    if (!std::holds_alternative<std::int64_t>(each.value))
      fail("only integers can be fixed, and '", each.name, "' is none");
    options.fixed[std::string(each.name)] = std::get<std::int64_t>(each.value);
  }
  return options;
}

const Kernel &kernelOf(const HeddleKernel *handle) { return required(handle, "kernel").kernel; }

} // namespace

const char *heddle_version() { return version(); }
const char *heddle_last_error() { return lastError.c_str(); }
void heddle_text_free(char *text) { std::free(text); }
int heddle_has_gpu() { return hasGpu(); }

int heddle_argument_from_dlpack(const void *tensor, HeddleArgument *argument) {
  return guarded([&] { describe(TensorView::fromDLPack(tensor), required(argument, "argument")); });
}

int heddle_kernel_from_file(const char *path, const HeddleOptions *options, HeddleKernel **kernel) {
  return guarded([&] {
    required(kernel, "kernel") = nullptr;
    *kernel = new HeddleKernel{Kernel::fromFile(&required(path, "path"), optionsOf(options))};
  });
}

int heddle_kernel_from_source(const char *source, const HeddleOptions *options,
                              HeddleKernel **kernel) {
  return guarded([&] {
    required(kernel, "kernel") = nullptr;
    *kernel = new HeddleKernel{Kernel::fromSource(&required(source, "source"), optionsOf(options))};
  });
}

void heddle_kernel_free(HeddleKernel *kernel) { delete kernel; }

int heddle_kernel_signature(const HeddleKernel *kernel, char **json) {
  return report(json, [&] {
    std::vector<Json> parameters;
    for (const Parameter &each : kernelOf(kernel).parameters())
      parameters.push_back(Json::object({
          {"name", each.name},
          {"type", nameOf(each.type)},
          {"shape", Json::arrayOf(each.shape)},
          {"is_output", each.isOutput},
          {"is_sparse", each.isSparse},
          {"default", each.defaultValue ? Json(*each.defaultValue) : Json()},
      }));
    return Json::object(
               {{"name", kernelOf(kernel).name()}, {"parameters", Json::array(parameters)}})
        .str();
  });
}

int heddle_kernel_statistics(const HeddleKernel *kernel, char **json) {
  return report(json, [&] {
    auto [compiles, cacheHits, variants] = kernelOf(kernel).statistics();
    return Json::object({{"compiles", compiles}, {"cache_hits", cacheHits}, {"variants", variants}})
        .str();
  });
}

int heddle_kernel_gradient(const HeddleKernel *kernel, const char *const *wrt, size_t count,
                           int reuse, HeddleKernel **forward, HeddleKernel **backward,
                           char **json) {
  std::unique_ptr<HeddleKernel> ahead, back;
  auto derive = [&] {
    required(forward, "forward") = required(backward, "backward") = nullptr;
    std::vector<std::string> names;
    for (const char *name : std::span(count ? &required(wrt, "wrt") : nullptr, count))
      names.emplace_back(&required(name, "wrt"));
    Gradient gradient = kernelOf(kernel).gradient(names, reuse != 0);
    ahead = std::make_unique<HeddleKernel>(gradient.forward);
    back = std::make_unique<HeddleKernel>(gradient.backward);
    return api::reportOf(gradient).str();
  };
  if (json ? report(json, derive) : guarded(derive))
    return 1;
  *forward = ahead.release();
  *backward = back.release();
  return 0;
}

int heddle_kernel_call(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                       HeddleStream stream, void *workspace, size_t workspaceBytes) {
  return guarded([&] {
    kernelOf(kernel)(ArgumentList(arguments, count), {}, stream, {workspace, workspaceBytes});
  });
}

int64_t heddle_kernel_try_call(const HeddleKernel *kernel, const HeddleArgument *arguments,
                               size_t count, HeddleStream stream, void *workspace,
                               size_t workspaceBytes) {
  int64_t needed = -1;
  guarded([&] {
    needed = static_cast<int64_t>(kernelOf(kernel).tryCall(ArgumentList(arguments, count), {},
                                                           stream, {workspace, workspaceBytes}));
  });
  return needed;
}

int heddle_kernel_tune(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                       const HeddleTuneOptions *options, char **json) {
  return report(json, [&] {
    HeddleTuneOptions settings = readSettings(options);
    TuneOptions search{.objective = settings.forEnergy ? Objective::energy : Objective::time,
                       .exhaustive = settings.exhaustive != 0,
                       .fresh = settings.fresh != 0,
                       .stream = settings.stream};
    if (settings.budgetSeconds != 0)
      search.budget = std::chrono::duration<double>(settings.budgetSeconds);
    if (settings.progress)
      search.progress = [&](const TuneProgress &now) {
        return settings.progress(settings.user, now.fraction, now.bestSeconds) != 0;
      };
    TuneResult result = kernelOf(kernel).tune(ArgumentList(arguments, count), {}, search);
    return Json::object({{"configuration", result.configuration},
                         {"seconds", result.seconds},
                         {"default_seconds", result.defaultSeconds},
                         {"measured", result.measured},
                         {"failed", result.failed}})
        .str();
  });
}

int heddle_kernel_prepare(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                          HeddleStream stream, HeddlePlan **plan) {
  return guarded([&] {
    required(plan, "plan") = nullptr;
    HeddlePlan made{kernelOf(kernel).prepare(ArgumentList(arguments, count), {}, stream)};
    for (const Parameter &each : kernelOf(kernel).parameters())
      if (each.isOutput)
        made.outputTypes.push_back(each.type);
    *plan = new HeddlePlan(std::move(made));
  });
}

int heddle_kernel_output_shapes(const HeddleKernel *kernel, const HeddleArgument *arguments,
                                size_t count, char **json) {
  return report(json, [&] {
    std::vector<Json> shapes;
    for (const Dims &shape : kernelOf(kernel).outputShapes(ArgumentList(arguments, count)))
      shapes.push_back(Json::arrayOf(shape));
    return Json::array(shapes).str();
  });
}

int heddle_kernel_explain(const HeddleKernel *kernel, const HeddleArgument *arguments, size_t count,
                          char **json) {
  return report(json, [&] { return kernelOf(kernel).explain(ArgumentList(arguments, count)); });
}

int heddle_kernel_configurations(const HeddleKernel *kernel, const HeddleArgument *arguments,
                                 size_t count, char **json) {
  return report(json, [&] {
    return Json::arrayOf(kernelOf(kernel).configurations(ArgumentList(arguments, count))).str();
  });
}

size_t heddle_plan_workspace_bytes(const HeddlePlan *plan) {
  return plan ? plan->plan.workspaceBytes() : 0;
}

int heddle_plan_output(const HeddlePlan *plan, size_t output, HeddleArgument *argument) {
  return guarded([&] {
    const std::vector<Dims> &shapes = required(plan, "plan").plan.outputShapes();
    if (output >= shapes.size())
      fail("there is no output ", output, ": the kernel has ", shapes.size(), ", counted from 0");
    describe({nullptr, plan->outputTypes[output], shapes[output]}, required(argument, "argument"));
  });
}

int heddle_plan_launch(const HeddlePlan *plan, const HeddleArgument *arguments, size_t count,
                       HeddleStream stream, void *workspace, size_t workspaceBytes) {
  return guarded([&] {
    required(plan, "plan")
        .plan.launch(ArgumentList(arguments, count), {}, stream, {workspace, workspaceBytes});
  });
}

void heddle_plan_free(HeddlePlan *plan) { delete plan; }

int heddle_stream_wait(HeddleStream waiter, HeddleStream awaited) {
  return guarded([&] { runtime::orderStreams(runtime::nvidiaDriver(), waiter, awaited); });
}

int heddle_stream_synchronize(HeddleStream stream) {
  return guarded([&] { runtime::awaitStream(runtime::nvidiaDriver(), stream); });
}

int heddle_stream_is_capturing(HeddleStream stream, int *isCapturing) {
  return guarded([&] {
    required(isCapturing, "isCapturing") = runtime::isCapturing(runtime::nvidiaDriver(), stream);
  });
}

int heddle_buffer_create(int device, size_t bytes, HeddleBuffer **buffer) {
  return guarded([&] {
    required(buffer, "buffer") = nullptr;
    *buffer = new HeddleBuffer{Buffer(bytes, deviceOf(device))};
  });
}

int heddle_buffer_create_compressible(int device, size_t bytes, HeddleBuffer **buffer) {
  return guarded([&] {
    required(buffer, "buffer") = nullptr;
    *buffer = new HeddleBuffer{Buffer::compressible(bytes, deviceOf(device))};
  });
}

int heddle_buffer_is_compressible(const HeddleBuffer *buffer) {
  return buffer && buffer->buffer.isCompressible();
}

void *heddle_buffer_data(const HeddleBuffer *buffer) {
  return buffer ? buffer->buffer.data() : nullptr;
}

int heddle_buffer_write(HeddleBuffer *buffer, const void *from, size_t bytes) {
  return guarded([&] { required(buffer, "buffer").buffer.write(from, bytes); });
}

int heddle_buffer_read(const HeddleBuffer *buffer, void *to, size_t bytes) {
  return guarded([&] { required(buffer, "buffer").buffer.read(to, bytes); });
}

void heddle_buffer_free(HeddleBuffer *buffer) { delete buffer; }

int heddle_sparsify(const HeddleArgument *dense, int prune, void *to, size_t *bytes) {
  return guarded([&] {
    TensorView view = viewOf(required(dense, "dense"));
    if (!view.isHost)
      fail("the tensor to compress must be in host memory, and marked so");
    if (!to) {
      required(bytes, "bytes") = runtime::Storage(view.type, true).denseBytes(view.shape);
      return;
    }
    std::vector<std::byte> compressed = sparsify(view, prune);
    if (required(bytes, "bytes") < compressed.size())
      fail("the result takes ", compressed.size(), " bytes, but there is room for ", *bytes);
    *bytes = compressed.size();
    std::ranges::copy(compressed, static_cast<std::byte *>(to));
  });
}
