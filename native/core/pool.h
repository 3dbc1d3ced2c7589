// Threads that share the rows of each piece of work, the most urgent piece first.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace stoker {

// A batch's place in the queue. The lowest number goes first.
struct Turn {
  uint64_t number = 0;
  std::atomic<bool> cancelled{false};
};

class Pool {
 public:
  // Does the rows from the first up to the second. False leaves the rows that no thread has claimed undone.
  using Rows = std::function<bool(size_t, size_t)>;

  // Threads start when there is work for them. With none, `run` works in its caller's.
  explicit Pool(int most_threads);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { stop(0); }

  // Waits until the rows from `first` up to `end` are done, in runs of `grain`, or until a run returns false
  // or the turn is cancelled. Returns where the rows done end, and throws what a run threw.
  size_t run(size_t first, size_t end, size_t grain, const Turn& turn, bool urgent, const Rows& rows);

  // Threads end after the run that they are in. It waits up to `patience` seconds for that.
  void stop(double patience);

  int most_threads() const { return most_threads_; }

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  int most_threads_, process_;
};

}  // namespace stoker
