#include "tuner/worker/Worker.h"

#include "runtime/emulator/Emulator.h"
#include "runtime/launch/LoneLaunches.h"
#include "runtime/plan/Manifest.h"
#include "runtime/plan/Message.h"
#include "tuner/worker/EnergyMeter.h"
#include "tuner/worker/Stopwatch.h"

#include <sys/mman.h>
#include <sys/stat.h>

namespace heddle::tuner {
namespace {

class MappedFile {
public:
  explicit MappedFile(int descriptor) {
    struct stat file{};
    void *data = fstat(descriptor, &file) == 0 ? mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE,
                                                      MAP_SHARED | MAP_POPULATE, descriptor, 0)
                                               : MAP_FAILED;
    if (data == MAP_FAILED)
      fail("cannot map the inputs: ", std::strerror(errno));
    bytes = {static_cast<std::byte *>(data), static_cast<std::size_t>(file.st_size)};
  }
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile() { munmap(bytes.data(), bytes.size()); }

  std::span<std::byte> bytes;
};

class Worker {
public:
  Worker(int inputs, std::optional<runtime::Device> device)
      : inputs(inputs), device(std::move(device)) {}

  Packet serve(Packet &request) {
    blame = Status::Failure;
    switch (request.take<Command>()) {
    case Command::Open:
      open(request);
      break;
    case Command::Place:
      stage.emplace(*device, request.take<Workload>(), mapped.emplace(inputs).bytes);
      break;
    case Command::Load:
      load(request);
      break;
    case Command::Join:
      join(request);
      break;
    case Command::Adopt:
      adopt(request);
      break;
    case Command::Check:
      return check(request);
    case Command::Time:
      return time(request);
    case Command::Restore:
      stage->restoreInputs();
      break;
    }
    return Packet::of(Status::Done);
  }

  /// For whatever the request in hand throws.
  Status blame = Status::Failure;

private:
  void open(Packet &request) {
    if (request.take<int>() != protocolVersion)
      fail("heddle-worker and the library are not of one version");
    choice = request.take<DeviceChoice>();
    if (!device)
      device.emplace(choice.isEmulator ? runtime::emulatorDriver() : runtime::nvidiaDriver(),
                     choice.ordinal);
    // Only then are grids that do not loop held to the caller's share of the GPU too.
    if (choice.smLimit > 0 && choice.smLimit < device->facts().smCount)
      device = device->partWith(choice.smLimit).value_or(*device);
  }

  /// Unloads what the request lists, and returns the place for the new kernel.
  Sequence &makeRoom(Packet &request) {
    for (int unused : request.take<std::vector<int>>())
      if (auto node = kernels.extract(unused); node && stopwatch)
        stopwatch->forget(node.mapped());
    return kernels[request.take<int>()];
  }

  void load(Packet &request) {
    Sequence &loaded = makeRoom(request);
    loaded.launch = request.take<int>();
    plan::Plan plan = runtime::withLoneLaunches(plan::readManifest(request.take<std::string>()));
    auto image = request.take<std::string>();
    blame = Status::KernelFault;
    loaded.kernels = {std::make_shared<runtime::LoadedKernel>(
        *device, std::move(plan), image, runtime::LoadOptions{.smLimit = choice.smLimit})};
    if (stage->reserveWorkspace(loaded) && stopwatch)
      for (const auto &[other, kernel] : kernels)
        stopwatch->forget(kernel);
  }

  void join(Packet &request) {
    Sequence &joined = makeRoom(request);
    for (int piece : request.take<std::vector<int>>())
      joined.kernels.push_back(kernels.at(piece).kernels.at(0));
  }

  void adopt(Packet &request) {
    blame = Status::KernelFault;
    const Sequence &kernel = kernels.at(request.take<int>());
    stage->adopt(kernel, request.take<bool>());
  }

  Packet check(Packet &request) {
    blame = Status::KernelFault;
    const Sequence &kernel = kernels.at(request.take<int>());
    auto pace = request.take<Pace>();
    std::vector<Finding> findings = stage->check(kernel, pace, request.take<std::vector<Probe>>());
    return Packet::of(Status::Done, findings, stage->isWorkspaceGuardWhole());
  }

  Packet time(Packet &request) {
    std::vector<const Sequence *> order;
    for (int id : request.take<std::vector<int>>())
      order.push_back(&kernels.at(id));
    auto sliceSeconds = request.take<double>();
    if (!stopwatch)
      stopwatch.emplace(*device, *stage);
    if (request.take<bool>())
      return timeWithEnergy(order, sliceSeconds);
    blame = Status::KernelFault;
    return Packet::of(Status::Done, stopwatch->time(order, sliceSeconds),
                      std::vector<double>(order.size()));
  }

  Packet timeWithEnergy(const std::vector<const Sequence *> &order, double sliceSeconds) {
    if (!meter)
      meter.emplace(device->busId());
    std::vector<double> seconds, joules;
    for (const Sequence *kernel : order) {
      blame = Status::KernelFault;
      std::optional<double> watts = meter->wattsDuring(
          [&] { seconds.push_back(stopwatch->time({kernel}, sliceSeconds)[0]); });
      blame = Status::Failure;
      if (!watts)
        fail("this GPU's energy counter did not move twice in ", sliceSeconds, " s");
      joules.push_back(*watts * seconds.back());
    }
    return Packet::of(Status::Done, seconds, joules);
  }

  int inputs;
  std::optional<MappedFile> mapped;
  DeviceChoice choice;
  std::optional<runtime::Device> device;
  std::optional<Stage> stage;
  std::optional<Stopwatch> stopwatch;
  std::optional<EnergyMeter> meter;
  std::map<int, Sequence> kernels;
};

} // namespace

void serveRequests(int socket, int inputs, std::optional<runtime::Device> device, void (*atEnd)()) {
  Worker worker(inputs, std::move(device));
  try {
    while (std::optional<Packet> request = Packet::receive(socket))
      worker.serve(*request).send(socket);
  } catch (const std::exception &error) {
    Packet::of(worker.blame, std::string(error.what())).send(socket);
  }
  if (atEnd)
    atEnd();
}

} // namespace heddle::tuner
