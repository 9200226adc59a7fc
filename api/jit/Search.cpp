#include "api/jit/Search.h"

#include "runtime/plan/Message.h"

namespace heddle::api {
namespace {

void refuseCapture(const runtime::Driver &driver, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = driver.cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE)
    fail("cannot tune while a graph is being captured: tune before the capture begins");
  runtime::check(driver, result, "asking whether the stream is being captured");
}

} // namespace

tuner::Objective toTuner(Objective objective) {
  return objective == Objective::energy ? tuner::Objective::Energy : tuner::Objective::Time;
}

tuner::Call tunerCallFor(const compiler::Request &request, const runtime::Call &call,
                         const runtime::Device &device, const Platform &platform) {
  return {.request = request,
          .reals = call.reals(),
          .driver = device.driver(),
          .card = platform.card,
          .assembler = platform.findAssembler(),
          .cubinArch = platform.cubinArch};
}

tuner::TuneResult search(Dispatcher &kernel, Binding &binding, const TuneOptions &options,
                         int jobs) {
  if (!(options.budget.count() > 0))
    fail("the budget must be above zero, but it is ", options.budget.count(), " s");
  binding.requireTensors(/*outputsToo=*/false);
  binding.call.finish();
  ContextState &context = kernel.contextFor(binding, options.stream);
  const runtime::Device &device = context.device;
  runtime::Device::Scope scope(device);
  refuseCapture(device.driver(), options.stream);
  if (device.driver().isEmulator)
    fail("tuning needs a GPU, and tensors in its memory: the emulator measures no time");
  Aliasing aliasing(binding);
  context.checkMemory(binding, aliasing);
  device.synchronize(options.stream);

  bool isCancelled = false;
  tuner::TuneOptions settings{.budgetSeconds = options.budget.count(),
                              .objective = toTuner(options.objective),
                              .isExhaustive = options.exhaustive,
                              .ignoresCache = options.fresh,
                              .jobs = jobs};
  settings.onProgress = [&](const tuner::Progress &now) {
    if (options.progress && !options.progress({now.fraction, now.tried, now.bestSeconds}))
      isCancelled = true;
  };
  settings.isCancelled = [&] { return isCancelled; };

  KernelBuilder &builder = kernel.builder;
  compiler::Request request =
      builder.requestFor(context.platform, binding.call.bindings(), aliasing.inPlace());
  tuner::TuneResult result = tuner::tune(
      tunerCallFor(request, binding.call, device, context.platform), builder.cache, settings);
  if (result.best.seconds > 0) {
    builder.remember(result.key, result.best);
    kernel.retireAllBut(context, binding.call, aliasing, result.best.configuration);
  }
  return result;
}

} // namespace heddle::api
