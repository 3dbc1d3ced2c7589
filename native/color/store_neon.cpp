#include "color/store.h"

#ifdef STOKER_ARM
#include <arm_neon.h>

namespace stoker::color {
namespace {

template <DType kType>
STOKER_INLINE void put_four(uint16x4_t pixels, const Factors& factors, size_t at, uint8_t* out) {
  const float32x4_t scaled = vmulq_f32(vcvtq_f32_u32(vmovl_u16(pixels)), vld1q_f32(factors.scale + at));
  const float32x4_t values = vaddq_f32(scaled, vld1q_f32(factors.shift + at));
  out += at * size_of(kType);
  if constexpr (kType == DType::float32) {
    vst1q_u8(out, vreinterpretq_u8_f32(values));
  } else if constexpr (kType == DType::float16) {
    vst1_u8(out, vreinterpret_u8_f16(vcvt_f16_f32(values)));
  } else {
    const uint32x4_t bits = vreinterpretq_u32_f32(values);
    const uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    vst1_u8(out, vreinterpret_u8_u16(vaddhn_u32(vaddq_u32(bits, odd), vdupq_n_u32(0x7FFF))));
  }
}

template <DType kType>
void convert(const uint8_t* in, size_t count, const Factors& given, uint8_t* out) {
  const Factors factors = given;  // a copy stays in registers, since `out` cannot point at it
  constexpr size_t kPeriod = Factors::kPeriod;
  for (; count >= kPeriod; count -= kPeriod, in += kPeriod, out += kPeriod * size_of(kType)) {
#pragma GCC unroll 3
    for (size_t at = 0; at < kPeriod; at += 8) {
      const uint16x8_t pixels = vmovl_u8(vld1_u8(in + at));
      put_four<kType>(vget_low_u16(pixels), factors, at, out);
      put_four<kType>(vget_high_u16(pixels), factors, at + 4, out);
    }
  }
  convert_portable(in, count, given, kType, false, out);
}

void convert_neon(const uint8_t* in, size_t count, const Factors& factors, DType dtype, bool, uint8_t* out) {
  if (dtype == DType::float32) convert<DType::float32>(in, count, factors, out);
  if (dtype == DType::float16) convert<DType::float16>(in, count, factors, out);
  if (dtype == DType::bfloat16) convert<DType::bfloat16>(in, count, factors, out);
}

}  // namespace

const Kernels kNeonKernels{convert_neon, nullptr, nullptr};

}  // namespace stoker::color
#endif
