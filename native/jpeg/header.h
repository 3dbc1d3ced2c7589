// Reads a JPEG's segments, and decides whether our decoder may take the file.
#pragma once

#include <optional>
#include <vector>

#include "core/bytes.h"

namespace stoker::jpeg {

// Tables stay in the file, as spans.
struct Component {
  Bytes quantisation;  // 64 values in zigzag order, of one byte or two
  Bytes dc, ac;        // 16 counts of codes by length, then the symbols
};

// One scan of a progressive file.
struct Pass {
  int count = 0, component[3] = {};
  Bytes table[3];           // for each of those
  int first = 0, last = 0;  // of the coefficients, in zigzag order
  int shift = 0;            // the lowest bit that it gives
  bool refines = false;     // it gives that bit alone
  int restart_interval = 0;
  Bytes data;  // with the marker that ends it
};

struct Header {
  int width = 0, height = 0;
  int components = 0;          // 1 for grey, 3 for YCbCr
  int luma_x = 1, luma_y = 1;  // luma blocks in an MCU; it always has one Cb and one Cr block
  int restart_interval = 0;    // in MCUs
  int orientation = 1;         // by EXIF; 0 if Pillow must say
  Component component[3];
  Bytes scan;                // from the first entropy-coded byte to the end of the file
  std::vector<Pass> passes;  // in place of that, if the file is progressive

  bool is_progressive() const { return !passes.empty(); }
  int mcus_x() const { return (width + 8 * luma_x - 1) / (8 * luma_x); }
  int mcus_y() const { return (height + 8 * luma_y - 1) / (8 * luma_y); }
  int mcus() const { return mcus_x() * mcus_y(); }
};

// Nothing, unless the file is an 8-bit Huffman JPEG in grey or in YCbCr 4:4:4, 4:2:2 or 4:2:0, in one scan
// or in a complete progression, whose segments give neither libjpeg nor Pillow a reason to complain.
std::optional<Header> parse_header(Bytes file);

}  // namespace stoker::jpeg
