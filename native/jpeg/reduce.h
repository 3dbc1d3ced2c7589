// Shrinks decoded blocks by a power of two, as libjpeg's reduced transforms do to within rounding.
#pragma once

#include "core/bytes.h"

namespace stoker::jpeg {

// Averages boxes of `across` by `down` pixels, each 1, 2, 4 or 8, over the eight rows of a row of blocks.
// `width` counts pixels of `in`, in whole blocks.
void reduce(const uint8_t* in, size_t in_stride, int width, int across, int down, uint8_t* out,
            size_t out_stride);

}  // namespace stoker::jpeg
