// Reads files into buffers.
#pragma once

#include "core/bytes.h"

namespace stoker {

constexpr size_t kMaxFileSize = size_t{1} << 30;

// Returns 0 or an errno: EFBIG above kMaxFileSize, and ESPIPE for a pipe or a device, which could block for
// ever.
int read_file(const char* path, Buffer& buffer, Bytes& content);

// A part of a file, with what tells whether the file has changed.
struct Extent {
  uint64_t offset = 0, size = 0;
  int64_t file_size = 0, modified_ns = 0;  // filled in by the read
};

// As read_file, for `extent` alone. At the end of the file it gives fewer bytes.
int read_extent(const char* path, Extent& extent, Buffer& buffer, Bytes& content);

// Up to `size` bytes at `offset`: fewer at the end of the file, and none after an error.
Bytes read_range(int descriptor, uint64_t offset, size_t size, Buffer& buffer);

}  // namespace stoker
