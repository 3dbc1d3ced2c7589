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

}  // namespace

int read_file(const char* path, Buffer& buffer, Bytes& content) {
  int descriptor = -1;
  do {
    descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  } while (descriptor < 0 && errno == EINTR);
  if (descriptor < 0) return errno;
  const Closer closer{descriptor};
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return errno;
  if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  if (static_cast<size_t>(status.st_size) > kMaxFileSize) return EFBIG;
  return read_fully(descriptor, 0, status.st_size, buffer, content);
}

Bytes read_range(int descriptor, uint64_t offset, size_t size, Buffer& buffer) {
  Bytes content;
  read_fully(descriptor, offset, size, buffer, content);
  return content;
}

}  // namespace stoker
