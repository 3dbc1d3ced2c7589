// Undoes the filters of a PNG's rows.
#pragma once

#include "core/bytes.h"

namespace stoker::png {

// `in` has `height` rows, each a filter's code and `row_size` bytes; `out` gets them without the codes. A
// pixel has `step` bytes, 4 at most. False if a code is unknown.
bool unfilter(const uint8_t* in, size_t row_size, size_t height, size_t step, uint8_t* out);

}  // namespace stoker::png
