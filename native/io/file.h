// Reads files into buffers.
#pragma once

#include "core/bytes.h"

namespace stoker {

constexpr size_t kMaxFileSize = size_t{1} << 30;

// A regular file, open for as long as this lives.
class OpenFile {
 public:
  explicit OpenFile(const char* path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  // Returns 0 or an errno: EFBIG above kMaxFileSize, and ESPIPE for a pipe or a device, which could block for
  // ever. At the end of the file it gives fewer bytes.
  int read(uint64_t offset, uint64_t count, Buffer& buffer, Bytes& content) const;

  int64_t size = 0, modified_ns = 0;

 private:
  int descriptor_ = -1, error_ = 0;
};

// Up to `size` bytes at `offset`: fewer at the end of the file, and none after an error.
Bytes read_range(int descriptor, uint64_t offset, size_t size, Buffer& buffer);

}  // namespace stoker
