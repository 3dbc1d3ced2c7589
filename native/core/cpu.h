// Chooses, at run time, between the portable kernels and their AVX2 or NEON twins.
#pragma once

#include <vector>

#if defined(__x86_64__)
#define STOKER_X86 1
// An attribute on each function, not a flag on the file: with -mavx2 the linker may keep an AVX2 copy of
// some inline function that the portable path calls too.
#define STOKER_AVX2 __attribute__((target("avx2,bmi,bmi2,f16c,movbe")))
#elif defined(__aarch64__)
#define STOKER_ARM 1
#endif

#define STOKER_INLINE inline __attribute__((always_inline))

namespace stoker {

enum class Isa { portable, avx2, neon };

// The instruction sets that this CPU runs, the best one last.
std::vector<Isa> supported_isas();

Isa active_isa();

// Returns false, and changes nothing, if the CPU lacks `isa`.
bool select_isa(Isa isa);

#ifdef STOKER_X86
template <class Loop>
STOKER_AVX2 __attribute__((flatten)) void run_with_avx2(const Loop& loop) {
  loop();
}
#endif

// Runs a plain loop that the compiler vectorises well, compiled once for each instruction set.
template <class Loop>
void vectorised(const Loop& loop) {
#ifdef STOKER_X86
  if (active_isa() == Isa::avx2) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace stoker
