#include "tuner/search/Joiner.h"

#include <future>
#include <map>
#include <mutex>

namespace heddle::tuner {
namespace {

/// Those of like launches, by the launch.
using Batch = std::map<std::size_t, std::shared_ptr<const Binary>>;

struct Pieces {
  /// Compiles them, unless another thread has begun to. Threads that wait for the same pieces thus
  /// divide them between them.
  std::shared_future<Batch> obtain(std::size_t first, const compiler::Configuration &fields) {
    std::packaged_task<Batch()> task([&] {
      const std::vector<std::size_t> &launches = alike.at(first);
      std::vector<Binary> binaries = compileAlike(launches, fields);
      Batch batch;
      for (std::size_t i = 0; i < launches.size(); ++i) {
        binaries[i].launch = static_cast<int>(launches[i]);
        batch[launches[i]] = std::make_shared<const Binary>(std::move(binaries[i]));
      }
      return batch;
    });
    std::unique_lock lock(mutex);
    auto [entry, isNew] = known.try_emplace({first, fields}, task.get_future());
    lock.unlock();
    if (isNew)
      task();
    return entry->second;
  }

  CompileAlike compileAlike;
  /// Like launches, by the first of them.
  std::map<std::size_t, std::vector<std::size_t>> alike;
  std::mutex mutex;
  std::map<std::pair<std::size_t, compiler::Configuration>, std::shared_future<Batch>> known;
};

} // namespace

Compile joinLaunches(const std::vector<std::size_t> &firstAlike, CompileAlike compileAlike) {
  auto pieces = std::make_shared<Pieces>();
  pieces->compileAlike = std::move(compileAlike);
  for (std::size_t launch = 0; launch < firstAlike.size(); ++launch)
    pieces->alike[firstAlike[launch]].push_back(launch);
  return [pieces, firstAlike](const std::string &configuration) {
    std::vector<std::shared_future<Batch>> wanted;
    compiler::Configuration fields(configuration);
    for (std::size_t launch = 0; launch < firstAlike.size(); ++launch)
      wanted.push_back(pieces->obtain(firstAlike[launch], fields.ofLaunch(launch)));
    Binary joined{.configuration = configuration};
    for (std::size_t launch = 0; launch < firstAlike.size(); ++launch)
      joined.pieces.push_back(wanted[launch].get().at(launch));
    return joined;
  };
}

} // namespace heddle::tuner
