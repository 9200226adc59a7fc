#include "tuner/search/CompileQueue.h"

#include "runtime/plan/Message.h"
#include "tuner/Clock.h"

#include <cmath>
#include <condition_variable>
#include <deque>
#include <list>
#include <thread>

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

namespace heddle::tuner {
namespace {

std::size_t usableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

/// Counts the threads that compile, of all queues. A search does not wait for its last ones.
class ThreadCount {
public:
  static ThreadCount &instance() {
    static auto *count = new ThreadCount;
    return *count;
  }
  void add(int change) {
    std::lock_guard lock(mutex);
    running += change;
    changed.notify_all();
  }
  void awaitNone(std::chrono::seconds patience) {
    if (getpid() != owner)
      return;
    std::unique_lock lock(mutex);
    changed.wait_for(lock, patience, [&] { return running == 0; });
  }

private:
  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
  pid_t owner = getpid();
};

/// Gives the assemblers that are under way a moment to end, and their files to be removed.
[[gnu::destructor]] void awaitThreadsAtExit() {
  ThreadCount::instance().awaitNone(std::chrono::seconds(3));
}

/// What the threads share with their queue, and may outlive it with.
struct Jobs : std::enable_shared_from_this<Jobs> {
  struct Job {
    std::string configuration;
    double start;
    bool isAbandoned = false;
  };

  Compile compile;
  std::mutex mutex;
  std::condition_variable hasFinished;
  std::deque<std::string> waiting;
  std::list<Job> running;
  std::deque<Built> finished;
  std::size_t threads = 0;
  std::optional<double> typicalSeconds;

  /// Called with the lock held.
  void startThread() {
    ThreadCount::instance().add(1);
    try {
      std::thread([shared = shared_from_this()]() mutable {
        // The worker that measures must not wait for a core.
        setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 5);
        shared->work();
        shared.reset();
        ThreadCount::instance().add(-1);
      }).detach();
      ++threads;
    } catch (const std::system_error &error) {
      ThreadCount::instance().add(-1);
      if (threads == 0)
        fail("cannot start a thread to compile on: ", error.what());
    }
  }

  void work() {
    std::unique_lock lock(mutex);
    while (!waiting.empty()) {
      auto job = running.insert(running.end(), {std::move(waiting.front()), steadySeconds()});
      waiting.pop_front();
      Built built{job->configuration};
      lock.unlock();
      try {
        built.binary = std::make_shared<Binary>(compile(built.configuration));
      } catch (const std::exception &error) {
        built.outcome = Outcome::CompileError;
        built.message = error.what();
      }
      lock.lock();
      built.seconds = steadySeconds() - job->start;
      bool isAbandoned = job->isAbandoned;
      running.erase(job);
      if (isAbandoned)
        return; // Another thread has taken this one's place.
      if (built.binary && !typicalSeconds)
        typicalSeconds = built.seconds;
      finished.push_back(std::move(built));
      hasFinished.notify_one();
    }
    --threads;
  }
};

class ThreadedQueue : public CompileQueue {
public:
  ThreadedQueue(Compile compile, int jobs, double patienceSeconds)
      : jobs(jobs > 0 ? jobs : usableCores()), patienceSeconds(patienceSeconds) {
    shared->compile = std::move(compile);
  }
  ~ThreadedQueue() override { ThreadedQueue::dropWaiting(); }

  std::size_t width() const override { return jobs; }

  void submit(const std::string &configuration) override {
    std::lock_guard lock(shared->mutex);
    shared->waiting.push_back(configuration);
    if (shared->threads < jobs)
      shared->startThread();
  }

  std::optional<Built> next(double seconds) override {
    std::unique_lock lock(shared->mutex);
    abandonOverdue();
    if (!shared->hasFinished.wait_for(lock, std::chrono::duration<double>(seconds),
                                      [&] { return !shared->finished.empty(); }))
      return std::nullopt;
    Built built = std::move(shared->finished.front());
    shared->finished.pop_front();
    return built;
  }

  std::vector<std::string> dropWaiting() override {
    std::lock_guard lock(shared->mutex);
    std::vector<std::string> dropped(shared->waiting.begin(), shared->waiting.end());
    shared->waiting.clear();
    return dropped;
  }

private:
  void abandonOverdue() {
    // With nothing to go by, a program may simply be large.
    double limit = std::max(patienceSeconds, 10 * shared->typicalSeconds.value_or(30));
    for (Jobs::Job &job : shared->running) {
      double seconds = steadySeconds() - job.start;
      if (job.isAbandoned || seconds < limit)
        continue;
      job.isAbandoned = true;
      shared->finished.push_back({job.configuration, Outcome::CompileTimeout,
                                  concat("still compiling after ", std::ceil(seconds), " s"),
                                  nullptr, seconds});
      --shared->threads;
      shared->startThread();
    }
  }

  std::shared_ptr<Jobs> shared = std::make_shared<Jobs>();
  std::size_t jobs;
  double patienceSeconds;
};

} // namespace

std::unique_ptr<CompileQueue> makeThreadedQueue(Compile compile, int jobs, double patienceSeconds) {
  return std::make_unique<ThreadedQueue>(std::move(compile), jobs, patienceSeconds);
}

} // namespace heddle::tuner
