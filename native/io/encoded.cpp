#include "io/encoded.h"

#include <atomic>
#include <cerrno>
#include <map>
#include <mutex>

#include "jpeg/checkpoints.h"

namespace stoker::io {
namespace {

// The allocator would give a file's memory back to the system, and the next file would pay for page faults.
// Nothing waits for the lock, since in a forked child it may be held for good.
class Spares {
 public:
  Buffer take(size_t size) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    const auto best = buffers_.lower_bound(size);
    if (best == buffers_.end() || best->first > 2 * size) return {};
    held_ -= best->first;
    return std::move(buffers_.extract(best).mapped());
  }

  void give(Buffer& buffer) {
    if (buffer.capacity() < kLeastBytes || buffer.capacity() > kMostBytes / 2) return;
    if (held_ > kMostBytes) clear();  // their sizes may be of no use any more
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    held_ += buffer.capacity();
    buffers_.emplace(buffer.capacity(), std::move(buffer));
  }

  void clear() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    buffers_.clear();
    held_ = 0;
  }

 private:
  static constexpr size_t kLeastBytes = 1024, kMostBytes = size_t{64} << 20;
  std::mutex mutex_;
  std::multimap<size_t, Buffer> buffers_;
  std::atomic<size_t> held_{0};
};

// It is never destroyed, since threads may still be reading when the process exits.
Spares& spares() {
  static auto* const one = new Spares();
  return *one;
}

}  // namespace

void release_spares() { spares().clear(); }

Encoded::~Encoded() { spares().give(memory_); }

void Encoded::read(const OpenFile& file, uint64_t offset, uint64_t count) {
  memory_ = spares().take(count);
  try {
    error = file.read(offset, count, memory_, bytes);
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  }
}

void Encoded::borrow(Bytes content) {
  bytes = content;
  header = jpeg::parse_header(content);
  if (header && !header->is_progressive() && jpeg::entry_budget(content.size) > 0)
    digest = stoker::digest(content);
}

}  // namespace stoker::io
