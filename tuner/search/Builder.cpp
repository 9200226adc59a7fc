#include "tuner/search/Builder.h"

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

/// Counts the threads that compile, of all builders. A search does not wait for its last ones.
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

/// What the threads share with their builder, and may outlive it with.
struct Queue : std::enable_shared_from_this<Queue> {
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
      std::thread([queue = shared_from_this()]() mutable {
        // The worker that measures must not wait for a core.
        setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 5);
        queue->work();
        queue.reset();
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

class ThreadedBuilder : public Builder {
public:
  ThreadedBuilder(Compile compile, int jobs, double patienceSeconds)
      : jobs(jobs > 0 ? jobs : usableCores()), patienceSeconds(patienceSeconds) {
    queue->compile = std::move(compile);
  }
  ~ThreadedBuilder() override { ThreadedBuilder::dropWaiting(); }

  std::size_t width() const override { return jobs; }

  void submit(const std::string &configuration) override {
    std::lock_guard lock(queue->mutex);
    queue->waiting.push_back(configuration);
    if (queue->threads < jobs)
      queue->startThread();
  }

  std::optional<Built> next(double seconds) override {
    std::unique_lock lock(queue->mutex);
    abandonOverdue();
    if (!queue->hasFinished.wait_for(lock, std::chrono::duration<double>(seconds),
                                     [&] { return !queue->finished.empty(); }))
      return std::nullopt;
    Built built = std::move(queue->finished.front());
    queue->finished.pop_front();
    return built;
  }

  std::vector<std::string> dropWaiting() override {
    std::lock_guard lock(queue->mutex);
    std::vector<std::string> dropped(queue->waiting.begin(), queue->waiting.end());
    queue->waiting.clear();
    return dropped;
  }

private:
  void abandonOverdue() {
    // With nothing to go by, a program may simply be large.
    double limit = std::max(patienceSeconds, 10 * queue->typicalSeconds.value_or(30));
    for (Queue::Job &job : queue->running) {
      double seconds = steadySeconds() - job.start;
      if (job.isAbandoned || seconds < limit)
        continue;
      job.isAbandoned = true;
      queue->finished.push_back({job.configuration, Outcome::CompileTimeout,
                                 concat("still compiling after ", std::ceil(seconds), " s"),
                                 nullptr, seconds});
      --queue->threads;
      queue->startThread();
    }
  }

  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::size_t jobs;
  double patienceSeconds;
};

} // namespace

std::unique_ptr<Builder> makeThreadedBuilder(Compile compile, int jobs, double patienceSeconds) {
  return std::make_unique<ThreadedBuilder>(std::move(compile), jobs, patienceSeconds);
}

} // namespace heddle::tuner
