// The one table that says which kernels each instruction set has.
#pragma once

#include "core/cpu.h"

namespace stoker {

namespace color {
struct Kernels;
}
namespace jpeg {
struct Kernels;
}
namespace resample {
struct Kernels;
}

struct KernelSet {
  const jpeg::Kernels& jpeg;
  const resample::Kernels& resample;
  const color::Kernels& color;
};

// Those of active_isa().
const KernelSet& kernel_set();

}  // namespace stoker
