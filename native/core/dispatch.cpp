#include "core/dispatch.h"

#include "color/store.h"
#include "jpeg/kernels.h"
#include "resample/kernels.h"

namespace stoker {
namespace {

constexpr KernelSet kPortable{jpeg::kPortableKernels, resample::kPortableKernels, color::kPortableKernels};
#ifdef STOKER_X86
constexpr KernelSet kVector{jpeg::kAvx2Kernels, resample::kAvx2Kernels, color::kAvx2Kernels};
#elif defined(STOKER_ARM)
constexpr KernelSet kVector{jpeg::kNeonKernels, resample::kNeonKernels, color::kNeonKernels};
#else
constexpr KernelSet kVector = kPortable;
#endif

}  // namespace

const KernelSet& kernel_set() { return active_isa() == Isa::portable ? kPortable : kVector; }

}  // namespace stoker
