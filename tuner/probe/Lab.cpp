#include "tuner/probe/Lab.h"

#include "runtime/launch/LoadedKernel.h"
#include "runtime/plan/Message.h"

#include <algorithm>
#include <bit>
#include <future>

namespace heddle::probe {
namespace {

constexpr double launchSeconds = 0.004;
/// The power limit takes a while to pull the clock down, and the energy counter moves only about
/// 11 times a second.
constexpr double heatingSeconds = 0.25, meteredSeconds = 0.45;

/// Far more than the L2 holds.
std::size_t bufferBytes(const Settings &settings) {
  const runtime::Driver &driver = settings.device.driver();
  if (driver.isEmulator)
    return 1 << 20;
  runtime::Device::Scope scope(settings.device);
  std::size_t available = 0, total = 0;
  runtime::check(driver, driver.cuMemGetInfo(&available, &total), "asking for the free memory");
  std::size_t bytes = std::min<std::size_t>(std::bit_floor(available / 3), 1 << 30);
  if (bytes < 4.0 * settings.device.facts().l2Bytes)
    fail("only ", available >> 20, " MiB of the GPU's memory is free, too little to outrun its L2");
  return bytes;
}

plan::Plan planOf(const Trial &trial, const std::string &arch) {
  plan::Plan plan{.signature = {.name = trial.kernel.launch.entry}, .arch = arch};
  plan::Launch launch = trial.kernel.launch;
  for (const char *name : argumentNames) {
    launch.arguments.emplace(launch.arguments.begin() + plan.signature.parameters.size(),
                             plan::IntegerArgument{plan::Expr::variable(name)});
    plan.signature.parameters.push_back({name, DType::i64});
  }
  plan.signature.parameters.push_back({"clusters", DType::i64});
  launch.clusters = plan::Expr::variable("clusters");
  launch.isPersistent = !trial.isOneStep;
  plan.variants.push_back({.launches = {launch}});
  return plan;
}

} // namespace

/// A trial's kernel on the device.
class Lab::Loaded {
public:
  Loaded(const Lab &lab, const Trial &trial)
      : lab(lab), trial(trial), perCluster(trial.kernel.launch.blocksPerCluster),
        code(lab.settings.device, planOf(trial, lab.settings.target.arch),
             lab.images.at(trial.kernel.launch.entry)) {}

  /// The most that it can be given, up to `wanted`.
  std::int64_t blocksFor(std::int64_t wanted) const {
    return perCluster * std::clamp<std::int64_t>(wanted / perCluster, 1,
                                                 code.residentClusters(0, 0).value_or(INT32_MAX));
  }

  /// What the trial brings as its input, if anything.
  runtime::DeviceBuffer ownInput(bool isChecked) const {
    return {lab.settings.device, trial.input ? trial.input(isChecked) : std::vector<std::byte>()};
  }

  void launch(const runtime::DeviceBuffer &ownInput, const runtime::DeviceBuffer &output,
              std::int64_t blocks, std::int64_t steps) const {
    runtime::Call call(code.layout());
    std::size_t parameter = 0;
    for (const runtime::DeviceBuffer *buffer :
         {trial.input ? &ownInput : &lab.noise, &output, &lab.clocks})
      call.setScalar(parameter++, static_cast<std::int64_t>(buffer->address()));
    for (std::int64_t value : {steps, trial.knob, blocks / perCluster})
      call.setScalar(parameter++, value);
    call.finish();
    code.run(call);
  }

private:
  const Lab &lab;
  const Trial &trial;
  int perCluster;
  runtime::LoadedKernel code;
};

Lab::Lab(const Settings &settings)
    : settings(settings), noise(settings.device, bufferBytes(settings)),
      scratch(settings.device, noise.size()), scope(settings.device), clocks(settings.device, 16) {
  fillNoise();
  const runtime::Driver &driver = settings.device.driver();
  for (CUevent &event : events)
    runtime::check(driver, driver.cuEventCreate(&event, CU_EVENT_DEFAULT), "making an event");
}

Lab::~Lab() {
  for (CUevent event : events)
    settings.device.driver().cuEventDestroy(event);
}

void Lab::fillNoise() {
  Trial trial{.kernel = writeNoise(), .isOneStep = true};
  compile({&trial.kernel});
  Loaded(*this, trial)
      .launch(noise, noise, noise.size() / 16 / trial.kernel.launch.threadsPerBlock, 1);
  settings.device.synchronize();
}

void Lab::run(Group &next, void (*plan)(Lab &)) {
  group = &next;
  planned.clear();
  try {
    plan(*this);
    std::vector<const Kernel *> kernels;
    for (const PlannedRow &row : planned)
      for (const Trial &trial : row.trials)
        kernels.push_back(&trial.kernel);
    compile(kernels);
    for (const PlannedRow &row : planned)
      measure(row);
  } catch (const Error &fault) {
    group->failure = fault.what();
  }
  std::erase_if(group->tables, [](const Table &table) { return table.rows.empty(); });
}

Table &Lab::addTable(Table table) { return group->tables.emplace_back(std::move(table)); }

void Lab::addRow(Table &table, std::vector<Trial> trials,
                 std::function<Row(const Readings &)> rowOf) {
  planned.push_back({table, std::move(trials), std::move(rowOf)});
}

void Lab::note(const std::string &text) {
  if (!std::ranges::count(group->notes, text))
    group->notes.push_back(text);
}

void Lab::noteCheck(bool isRight, const std::string &what) {
  if (!isRight)
    fail(what, " gave a wrong result");
  ++group->checked;
}

void Lab::compile(const std::vector<const Kernel *> &kernels) {
  struct Job {
    const Kernel &kernel;
    std::string ptx;
    compiler::Assembly assembly;
  };
  std::vector<Job> jobs;
  std::set<std::string> seen;
  for (const Kernel *kernel : kernels)
    if (!images.contains(kernel->launch.entry) && seen.insert(kernel->launch.entry).second)
      jobs.push_back({*kernel});

  std::atomic<std::size_t> next = 0;
  auto work = [&] {
    for (std::size_t taken = next++; taken < jobs.size(); taken = next++) {
      Job &job = jobs[taken];
      job.ptx = job.kernel.writePtx(settings.target, !settings.device.driver().isEmulator);
      if (settings.assembler)
        job.assembly = settings.assembler->assemble(job.ptx, settings.cubinArch);
    }
  };
  std::vector<std::future<void>> workers(std::clamp(std::thread::hardware_concurrency(), 1U, 32U));
  for (std::future<void> &worker : workers)
    worker = std::async(std::launch::async, work);
  for (std::future<void> &worker : workers)
    worker.get();

  for (const auto &[kernel, ptx, assembly] : jobs) {
    if (settings.onKernel)
      settings.onKernel(kernel.launch.entry, ptx);
    for (const compiler::EntryResources &entry : assembly.entries)
      if (group && (entry.spillStoreBytes > 0 || !entry.performanceNotes.empty()))
        note(concat("ptxas spilled or serialised ", entry.entry, ", so its figures may be poor"));
    images[kernel.launch.entry] = settings.assembler ? assembly.cubin : ptx;
  }
}

void Lab::measure(const PlannedRow &row) {
  Readings readings;
  for (const Trial &trial : row.trials) {
    std::optional<Loaded> loaded;
    try {
      loaded.emplace(*this, trial);
    } catch (const Error &fault) {
      // A part of a GPU may have no room for a large cluster.
      if (trial.kernel.launch.blocksPerCluster == 1)
        throw;
      return note(fault.what());
    }
    check(trial, *loaded);
    if (isTiming())
      readings.push_back(time(trial, *loaded));
  }
  if (isTiming())
    row.table.rows.push_back(row.rowOf(readings));
}

void Lab::check(const Trial &trial, const Loaded &loaded) {
  const plan::Launch &launch = trial.kernel.launch;
  // The emulator is slow at products, whose blocks all do the same.
  std::uint32_t blocks =
      loaded.blocksFor(std::min<std::int64_t>(trial.blocks, trial.input ? 1 : 2));
  std::uint32_t perBlock = launch.threadsPerBlock * (trial.isOneStep ? 4 : 1);
  std::vector<std::uint32_t> words(std::size_t{blocks} * perBlock, 0xdeadbeef);
  scratch.write(std::as_bytes(std::span(words)));
  runtime::DeviceBuffer input = loaded.ownInput(/*isChecked=*/true);
  loaded.launch(input, scratch, blocks, checkedSteps);
  settings.device.synchronize();
  scratch.read(std::as_writable_bytes(std::span(words)));
  for (std::uint32_t i = 0; i < words.size(); ++i)
    if (std::uint32_t right = trial.expected({i, i / perBlock, i % perBlock, blocks});
        words[i] != right)
      fail(launch.entry, " wrote ", words[i], " as word ", i, ", where ", right, " is right");
  ++group->checked;
}

double Lab::secondsOf(const std::function<void()> &enqueue, int times) const {
  const runtime::Driver &driver = settings.device.driver();
  auto check = [&](CUresult result) { runtime::check(driver, result, "timing"); };
  // With the device already busy, the first does not wait for the host.
  enqueue();
  check(driver.cuEventRecord(events[0], nullptr));
  for (int i = 0; i < times; ++i)
    enqueue();
  check(driver.cuEventRecord(events[1], nullptr));
  check(driver.cuEventSynchronize(events[1]));
  float milliseconds = 0;
  check(driver.cuEventElapsedTime(&milliseconds, events[0], events[1]));
  return std::max(milliseconds / 1e3, 1e-6) / times;
}

double Lab::time(const std::function<void()> &enqueue) const {
  int times = std::ceil(launchSeconds / 2 / secondsOf(enqueue, 1));
  std::vector<double> rounds(settings.effort == Effort::Full ? 5 : 1);
  std::ranges::generate(rounds, [&] { return secondsOf(enqueue, times); });
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

std::optional<double> Lab::wattsDuring(const std::function<void()> &work) {
  try {
    if (!meter)
      meter.emplace(settings.device.busId());
  } catch (const Error &fault) {
    note(fault.what());
    work();
    return std::nullopt;
  }
  return meter->wattsDuring(work);
}

Reading Lab::time(const Trial &trial, const Loaded &loaded) {
  runtime::DeviceBuffer input = loaded.ownInput(/*isChecked=*/false);
  std::int64_t blocks = loaded.blocksFor(trial.blocks);
  std::int64_t steps = trial.isOneStep ? 1 : trial.steps ? trial.steps : 16;
  auto launch = [&] { loaded.launch(input, scratch, blocks, steps); };
  clocks.fill(0);
  double seconds = secondsOf(launch, 1);
  while (!trial.isOneStep && !trial.steps && seconds < 0.7 * launchSeconds && steps < 1 << 24) {
    steps = std::ceil(steps * std::min(launchSeconds / seconds, 64.0));
    seconds = secondsOf(launch, 1);
  }

  Reading reading{.blocks = static_cast<double>(blocks)};
  if (trial.isSustained && settings.effort == Effort::Full) {
    seconds = secondsOf(launch, std::ceil(heatingSeconds / seconds));
    reading.watts = wattsDuring([&] {
                      seconds = secondsOf(launch, std::ceil(meteredSeconds / seconds));
                    }).value_or(NAN);
  } else {
    seconds = time(launch);
  }
  struct {
    std::uint64_t clocks, nanoseconds;
  } counted{};
  clocks.read(std::as_writable_bytes(std::span(&counted, 1)));
  reading.seconds = seconds / steps;
  if (counted.nanoseconds > 0) {
    reading.clocks = static_cast<double>(counted.clocks) / steps;
    reading.hertz = 1e9 * counted.clocks / counted.nanoseconds;
  }
  return reading;
}

} // namespace heddle::probe
