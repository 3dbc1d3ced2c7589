#include "core/file.h"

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

struct Closer {
  int descriptor;
  ~Closer() { close(descriptor); }
};

// Returns an errno, or else what read(descriptor, status) returns.
template <class Read>
int with_file(const char* path, Read read) {
  int descriptor = -1;
  do {
    descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  } while (descriptor < 0 && errno == EINTR);
  if (descriptor < 0) return errno;
  const Closer closer{descriptor};
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return errno;
  if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  return read(descriptor, status);
}

}  // namespace

int read_file(const char* path, Buffer& buffer, Bytes& content) {
  return with_file(path, [&](int descriptor, const struct stat& status) {
    if (static_cast<size_t>(status.st_size) > kMaxFileSize) return EFBIG;
    return read_fully(descriptor, 0, status.st_size, buffer, content);
  });
}

int read_extent(const char* path, Extent& extent, Buffer& buffer, Bytes& content) {
  return with_file(path, [&](int descriptor, const struct stat& status) {
#ifdef __APPLE__
    const timespec modified = status.st_mtimespec;
#else
    const timespec modified = status.st_mtim;
#endif
    extent.file_size = status.st_size;
    extent.modified_ns =
        static_cast<int64_t>(static_cast<uint64_t>(modified.tv_sec) * 1'000'000'000 + modified.tv_nsec);
    if (extent.size > kMaxFileSize) return EFBIG;
    return read_fully(descriptor, extent.offset, extent.size, buffer, content);
  });
}

Bytes read_range(int descriptor, uint64_t offset, size_t size, Buffer& buffer) {
  Bytes content;
  read_fully(descriptor, offset, size, buffer, content);
  return content;
}

}  // namespace stoker
