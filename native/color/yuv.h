// Turns a region of a video frame into RGB.
//
// The arithmetic is that of FFmpeg's x86 converter, so the bytes are those that PyAV and torchcodec give
// there: a chroma sample serves its whole block, and each product keeps its upper 16 bits. Here every CPU
// gives them.
#pragma once

#include "core/planes.h"

namespace stoker::color {

// In units of 1/8192, for values that are scaled by 8.
struct YuvMatrix {
  int16_t black, y, red_v, green_u, green_v, blue_u;
};

// 8 bits, with chroma at half the width.
struct Yuv {
  const uint8_t* plane[3] = {};
  size_t stride[3] = {};
  int width = 0, height = 0;
  int chroma_shift = 0;  // 1 for 4:2:0, and 0 for 4:2:2
  YuvMatrix matrix = {};
};

Planes to_rgb(const Yuv& frame, const Rect& region, Buffer& memory, Buffer& scratch);

}  // namespace stoker::color
