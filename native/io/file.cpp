#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace stoker {
namespace {

int read_fully(int descriptor, uint64_t offset, size_t size, Buffer& buffer, Bytes& content) {
  uint8_t* memory = buffer.reserve(size);
  size_t done = 0;
  while (done < size) {
    const ssize_t count = pread(descriptor, memory + done, size - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) done += count;
  }
  content = {memory, done};
  return 0;
}

}  // namespace

OpenFile::OpenFile(const char* path) {
  do {
    descriptor_ = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  } while (descriptor_ < 0 && errno == EINTR);
  struct stat status{};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) {
    error_ = errno;
    return;
  }
  if (!S_ISREG(status.st_mode)) error_ = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  size = status.st_size;
  modified_ns =
      static_cast<int64_t>(static_cast<uint64_t>(modified.tv_sec) * 1'000'000'000 + modified.tv_nsec);
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

int OpenFile::read(uint64_t offset, uint64_t count, Buffer& buffer, Bytes& content) const {
  if (error_) return error_;
  return count > kMaxFileSize ? EFBIG : read_fully(descriptor_, offset, count, buffer, content);
}

Bytes read_range(int descriptor, uint64_t offset, size_t size, Buffer& buffer) {
  Bytes content;
  read_fully(descriptor, offset, size, buffer, content);
  return content;
}

}  // namespace stoker
