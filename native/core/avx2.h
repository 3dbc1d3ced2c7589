// Short names for what every file of AVX2 kernels needs. Include it only inside `#ifdef STOKER_X86`.
#pragma once

#include <immintrin.h>

#include "core/bytes.h"

#define STOKER_AVX2_INLINE STOKER_AVX2 STOKER_INLINE

namespace stoker {

STOKER_AVX2_INLINE __m256i load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

STOKER_AVX2_INLINE __m128i load128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

STOKER_AVX2_INLINE void store256(void* to, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}

STOKER_AVX2_INLINE void store128(void* to, __m128i value) {
  _mm_storeu_si128(static_cast<__m128i*>(to), value);
}

// Sixteen bytes as 16-bit values.
STOKER_AVX2_INLINE __m256i load_widened(const uint8_t* from) { return _mm256_cvtepu8_epi16(load128(from)); }

// Two 16-bit factors, repeated, for a multiply-add.
STOKER_AVX2_INLINE __m256i factors(int first, int second) {
  return _mm256_set1_epi32(
      static_cast<int>(static_cast<uint32_t>(second) << 16 | static_cast<uint16_t>(first)));
}

}  // namespace stoker
