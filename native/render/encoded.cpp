#include "render/encoded.h"

#include <cerrno>

#include "jpeg/checkpoints.h"

namespace stoker::render {
namespace {

// The allocator would give a file's memory back to the system, and the next file would pay for page faults.
class Spares {
 public:
  Buffer take() {
    if (count_ == 0) return {};
    Buffer buffer = std::move(buffers_[--count_]);
    held_ -= buffer.capacity();
    return buffer;
  }

  void give(Buffer& buffer) {
    if (!buffer.data() || count_ == kMostBuffers || held_ + buffer.capacity() > kMostBytes) return;
    held_ += buffer.capacity();
    buffers_[count_++] = std::move(buffer);
  }

 private:
  static constexpr size_t kMostBuffers = 64, kMostBytes = size_t{16} << 20;
  Buffer buffers_[kMostBuffers];
  size_t count_ = 0, held_ = 0;
};

thread_local Spares spares;

}  // namespace

Encoded::~Encoded() { spares.give(memory_); }

void Encoded::read(const char* path) {
  const OpenFile file(path);
  read(file, 0, file.size);
  if (error == 0) borrow(bytes);
}

void Encoded::read(const OpenFile& file, uint64_t offset, uint64_t count) {
  memory_ = spares.take();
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

}  // namespace stoker::render
