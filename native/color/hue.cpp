#include "color/hue.h"

namespace stoker::color {
namespace {

// Pillow mixes single and double precision here, and the casts follow it, since they decide the truncation.
STOKER_INLINE int hue_of(int red, int green, int blue, int most, float chroma) {
  const int leading = red == most ? blue : green == most ? red : green;
  const int trailing = red == most ? green : green == most ? blue : red;
  const int start = red == most ? 0 : green == most ? 2 : 4;
  const float ahead = static_cast<float>(most - leading) / chroma,
              behind = static_cast<float>(most - trailing) / chroma;
  const auto sixths = static_cast<float>(static_cast<double>(start) + ahead - behind);
  const double turns = sixths / 6.0 + 1.0;
  return static_cast<int>(static_cast<float>(turns - static_cast<int>(turns)) * 255.0);
}

// NOLINTNEXTLINE(*-incorrect-roundings): it is never negative, and lround would not vectorise
STOKER_INLINE int faded(int value, double share) { return static_cast<int>(value * (1.0 - share) + 0.5); }

}  // namespace

void shift_hue(const Planes& in, int shift, const Planes& out) {
  vectorised([&] {
    const int width = in.width, turn = shift;
    for (int y = 0; y < in.height; ++y) {
      const uint8_t *reds = in.row(0, y), *greens = in.row(1, y), *blues = in.row(2, y);
      uint8_t *new_reds = out.row(0, y), *new_greens = out.row(1, y), *new_blues = out.row(2, y);
#pragma GCC ivdep
      for (int x = 0; x < width; ++x) {
        const int red = reds[x], green = greens[x], blue = blues[x];
        const int most = std::max(red, std::max(green, blue)), least = std::min(red, std::min(green, blue));
        const int hue =
            (hue_of(red, green, blue, most, static_cast<float>(std::max(most - least, 1))) + turn) & 255;
        const float purity = static_cast<float>(most - least) / static_cast<float>(std::max(most, 1));
        const float saturation = static_cast<float>(static_cast<int>(purity * 255.0)) / 255.0f;

        const int sector = hue * 6 / 255;  // 6 is 0 again
        const float fraction = static_cast<float>(hue * 6 - sector * 255) / 255.0f;
        const int low = faded(most, saturation);
        const int middle = faded(most, saturation * (sector & 1 ? fraction : 1.0 - fraction));
        const auto is = [sector](int one, int other) -> bool { return (sector == one) | (sector == other); };
        new_reds[x] = is(2, 3) ? low : is(1, 4) ? middle : most;
        new_greens[x] = is(1, 2) ? most : is(4, 5) ? low : middle;
        new_blues[x] = is(3, 4) ? most : is(2, 5) ? middle : low;
      }
    }
  });
}

void shift_hls(const Planes& in, const std::array<int, 3>& steps, const Planes& out) {
  vectorised([&] {
    const int width = in.width, hue_step = steps[0], light_step = steps[1], saturation_step = steps[2];
    // Adding this to a float and taking it away again rounds to the nearest whole number, ties to even.
    constexpr float kRounder = 0x1.8p23f;
    const auto stepped = [](float value, int step, int most) {
      return static_cast<float>(
          std::min(std::max(static_cast<int>(value + kRounder - kRounder) + step, 0), most));
    };
    for (int y = 0; y < in.height; ++y) {
      const uint8_t *reds = in.row(0, y), *greens = in.row(1, y), *blues = in.row(2, y);
      uint8_t *new_reds = out.row(0, y), *new_greens = out.row(1, y), *new_blues = out.row(2, y);
#pragma GCC ivdep
      for (int x = 0; x < width; ++x) {
        const int red = reds[x], green = greens[x], blue = blues[x];
        const int most = std::max(red, std::max(green, blue)), least = std::min(red, std::min(green, blue));
        const int chroma = most - least, sum = most + least;
        const int sixths = red == most     ? green - blue + (green < blue ? 6 * chroma : 0)
                           : green == most ? blue - red + 2 * chroma
                                           : red - green + 4 * chroma;
        const auto ratio = [](int top, int bottom) {
          return static_cast<float>(top) / static_cast<float>(std::max(bottom, 1));
        };
        const float twelfths = stepped(ratio(30 * sixths, chroma), hue_step, 180) / 15;
        const float light = stepped(static_cast<float>(sum) / 2, light_step, 255);
        const float saturation = stepped(ratio(255 * chroma, std::min(sum, 510 - sum)), saturation_step, 255);
        const float reach = saturation / 255 * std::min(light, 255 - light);
        const auto level = [&](float phase) {
          const float turned = twelfths + phase, at = turned >= 12 ? turned - 12 : turned;
          const float wave = std::max(-1.0f, std::min(1.0f, std::min(at - 3, 9 - at)));
          return clamp_u8(static_cast<int>(light - reach * wave + 0.5f));  // NOLINT(*-incorrect-roundings)
        };
        new_reds[x] = level(0);
        new_greens[x] = level(8);
        new_blues[x] = level(4);
      }
    }
  });
}

}  // namespace stoker::color
