// Reduced-scale decoding: how far a job allows it, and what its first steps then become.
#pragma once

#include "render/renderer.h"

namespace stoker::render {

// 1, 2, 4 or 8. Every output must start with an antialiased resize, and that keeps at least twice the pixels
// that it needs on each side, as Pillow's `thumbnail` does.
int reduction_for(const std::vector<Output>& outputs);

// The job on the reduced image. `width` and `height` are those of the whole upright one.
Job reduced(Job job, int reduction, int width, int height);

}  // namespace stoker::render
