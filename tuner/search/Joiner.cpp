#include "tuner/search/Joiner.h"

#include <future>
#include <map>
#include <mutex>

namespace heddle::tuner {
namespace {

using Piece = std::shared_future<std::shared_ptr<const Binary>>;

struct Pieces {
  /// Compiles it, unless another thread has begun to. Threads that wait for the same pieces thus
  /// divide them between them.
  Piece obtain(std::size_t launch, const compiler::Configuration &fields) {
    std::packaged_task<std::shared_ptr<const Binary>()> task([&] {
      Binary binary = compileLaunch(launch, fields);
      binary.launch = static_cast<int>(launch);
      return std::make_shared<const Binary>(std::move(binary));
    });
    std::unique_lock lock(mutex);
    auto [entry, isNew] = known.try_emplace({launch, fields}, task.get_future());
    lock.unlock();
    if (isNew)
      task();
    return entry->second;
  }

  CompileLaunch compileLaunch;
  std::mutex mutex;
  std::map<std::pair<std::size_t, compiler::Configuration>, Piece> known;
};

} // namespace

Compile joinLaunches(std::size_t launches, CompileLaunch compileLaunch) {
  auto pieces = std::make_shared<Pieces>();
  pieces->compileLaunch = std::move(compileLaunch);
  return [pieces, launches](const std::string &configuration) {
    std::vector<Piece> wanted;
    compiler::Configuration fields(configuration);
    for (std::size_t launch = 0; launch < launches; ++launch)
      wanted.push_back(pieces->obtain(launch, fields.ofLaunch(launch)));
    Binary joined{.configuration = configuration};
    for (const Piece &piece : wanted)
      joined.pieces.push_back(piece.get());
    return joined;
  };
}

} // namespace heddle::tuner
