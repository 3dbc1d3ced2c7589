// The byte after 0xFF that names a segment.
#pragma once

#include <cstdint>

namespace stoker::jpeg {

enum Marker : uint8_t {
  kBaselineFrame = 0xC0,
  kExtendedFrame = 0xC1,
  kProgressiveFrame = 0xC2,
  kHuffmanTables = 0xC4,
  kFirstRestart = 0xD0,
  kEndOfImage = 0xD9,
  kStartOfScan = 0xDA,
  kQuantisationTables = 0xDB,
  kRestartInterval = 0xDD,
  kApp0 = 0xE0,
  kApp1 = 0xE1,
  kApp2 = 0xE2,
  kApp13 = 0xED,
  kApp14 = 0xEE,
  kApp15 = 0xEF,
  kComment = 0xFE,
};

}  // namespace stoker::jpeg
