#include "core/pool.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace stoker {
namespace {

struct Work {
  size_t next, end, grain;
  uint64_t rank;
  const Turn& turn;
  const Pool::Rows& rows;
  int running = 0;
  bool queued = true;
  std::exception_ptr failure = nullptr;
  std::condition_variable ended = {};
};

}  // namespace

// Threads are detached and hold on to this, so that one that is stuck in a read cannot hold up the exit.
struct Pool::Shared {
  std::mutex mutex;
  std::condition_variable wanted, gone;
  std::vector<Work*> queue;  // by rank
  int threads = 0;
  bool stopping = false;

  void withdraw(Work& work) {
    if (work.queued) queue.erase(std::find(queue.begin(), queue.end(), &work));
    work.queued = false;
    if (work.running == 0) work.ended.notify_one();
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (wanted.wait(lock, [&] { return stopping || !queue.empty(); }), !stopping) {
      Work& work = *queue.front();
      if (work.turn.cancelled) {
        withdraw(work);
        continue;
      }
      const size_t first = work.next, end = work.next = std::min(first + work.grain, work.end);
      ++work.running;
      if (end == work.end) withdraw(work);
      lock.unlock();
      bool goes_on = false;
      std::exception_ptr failure;
      try {
        goes_on = work.rows(first, end);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) work.failure = std::move(failure);
      --work.running;
      if (!goes_on || !work.queued) withdraw(work);
    }
    --threads;
    gone.notify_all();
  }
};

Pool::Pool(int most_threads)
    : shared_(std::make_shared<Shared>()), most_threads_(most_threads), process_(getpid()) {}

size_t Pool::run(size_t first, size_t end, size_t grain, const Turn& turn, bool urgent, const Rows& rows) {
  if (most_threads_ == 0 || first == end) {
    for (bool goes_on = true; goes_on && first < end && !turn.cancelled;) {
      const size_t start = first;
      goes_on = rows(start, first = std::min(first + grain, end));
    }
    return first;
  }
  Work work{first, end, grain, urgent ? 0 : turn.number + 1, turn, rows};
  std::unique_lock lock(shared_->mutex);
  if (shared_->stopping) return first;
  auto& queue = shared_->queue;
  for (size_t row = first; row < end && shared_->threads < most_threads_; row += grain) {
    try {
      std::thread([shared = shared_] {
#ifdef __linux__
        pthread_setname_np(pthread_self(), "stoker-native");
#endif
        shared->serve();
      }).detach();
      ++shared_->threads;
    } catch (const std::system_error&) {
      if (shared_->threads == 0) throw;
      break;  // fewer threads give the same batches
    }
  }
  const auto later = [&](const Work* other) { return other->rank > work.rank; };
  queue.insert(std::find_if(queue.begin(), queue.end(), later), &work);
  shared_->wanted.notify_all();
  work.ended.wait(lock, [&] { return !work.queued && work.running == 0; });
  if (work.failure) std::rethrow_exception(work.failure);
  return work.next;
}

void Pool::stop(double patience) {
  if (getpid() != process_) {
    // A forked child has none of the threads, and destroying what they waited on would hang.
    static auto* const inherited = new std::vector<std::shared_ptr<Shared>>();
    inherited->push_back(shared_);
    return;
  }
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  while (!shared_->queue.empty()) shared_->withdraw(*shared_->queue.back());
  shared_->wanted.notify_all();
  shared_->gone.wait_for(lock, std::chrono::duration<double>(patience),
                         [&] { return shared_->threads == 0; });
}

}  // namespace stoker
