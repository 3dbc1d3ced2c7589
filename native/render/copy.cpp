#include "render/copy.h"

#include <stdexcept>

namespace stoker::render {
namespace {

constexpr int kSmallArea = 128 * 128;

// The outputs that are not border, and the lowest source pixel among them.
struct Run {
  int begin, count, low;

  explicit Run(const resample::Axis& axis)
      : begin(std::clamp(axis.offset, 0, axis.size)),
        count(std::clamp(axis.offset + axis.kept, 0, axis.size) - begin),
        low(axis.start + axis.kept_start +
            (axis.mirror_out ? axis.kept + axis.offset - begin - count : begin - axis.offset)) {}
};

STOKER_INLINE void copy_row(const uint8_t* in, int count, bool mirrored, uint8_t* out) {
  if (count < 8) {
    for (int x = 0; x < count; ++x) out[x] = in[mirrored ? count - 1 - x : x];
    return;
  }
  // Rows are too short to pay for a call. The last eight may overlap those before.
  for (int next = 0; next < count; next += 8) {
    const int x = std::min(next, count - 8);
    put(out + x, mirrored ? __builtin_bswap64(load<uint64_t>(in + count - 8 - x)) : load<uint64_t>(in + x));
  }
}

}  // namespace

bool is_small_copy(const resample::Window& window) {
  const auto copies = [](const resample::Axis& axis) {
    return axis.length == axis.resized && !axis.mirror_in;
  };
  return copies(window.x) && copies(window.y) && window.border == resample::Border::constant &&
         window.x.size * window.y.size <= kSmallArea;
}

Rect copied_region(const resample::Window& window) {
  const Run x(window.x), y(window.y);
  return x.count && y.count ? Rect{x.low, y.low, x.count, y.count} : Rect{};
}

Planes copy_window(const Planes& source, const resample::Window& window, Buffer& memory) {
  const Run x(window.x), y(window.y);
  Planes out = Planes::allocate(memory, window.x.size, window.y.size, source.channels);
  out.stride = out.width;
  for (int c = 0; c < out.channels; ++c) {
    if (x.count < out.width || y.count < out.height)
      std::memset(out.plane[c], window.fill[c], out.stride * out.height);
    if (x.count == 0 || y.count == 0) continue;
    const bool mirrored = window.x.mirror_out, upended = window.y.mirror_out;
    const ptrdiff_t step = static_cast<ptrdiff_t>(source.stride) * (upended ? -1 : 1), width = out.width;
    const uint8_t* from = source.row(c, upended ? y.count - 1 : 0);
    uint8_t* to = out.row(c, y.begin) + x.begin;
    for (int row = 0; row < y.count; ++row) copy_row(from + row * step, x.count, mirrored, to + row * width);
  }
  return out;
}

void copy_floats(color::Strided source, const Output& output, Buffer& scratch) {
  const color::Target& target = *output.target;
  if (target.dtype == color::DType::uint8 || target.channels != source.channels) {
    throw std::invalid_argument("floats do not fit their target");
  }
  for (const Step& step : output.steps) {
    const auto* window = std::get_if<resample::Window>(&step.action);
    if (!window || !window->x.only_crops() || !window->y.only_crops()) {
      throw std::invalid_argument("floats can only be cropped and mirrored");
    }
    for (const auto& [axis, stride] :
         {std::pair{&window->x, &source.x_stride}, {&window->y, &source.y_stride}}) {
      source.data += (axis->first_shown() + (axis->mirror_out ? axis->size - 1 : 0)) * *stride;
      if (axis->mirror_out) *stride = -*stride;
    }
  }
  const color::Normalization& normalization = output.normalization;
  const ptrdiff_t width = target.width, size = size_of(target.dtype),
                  step = target.interleaved ? target.channels : 1;
  float* row = scratch.reserve<float>(width);
  for (int c = 0; c < target.channels; ++c) {
    const uint8_t* in = source.data + (target.reversed ? target.channels - 1 - c : c) * source.channel_stride;
    uint8_t* out = target.image(output.image) + c * (target.interleaved ? size : target.channel_stride());
    for (ptrdiff_t y = 0; y < target.height; ++y) {
      if (source.x_stride == sizeof(float)) {
        std::memcpy(row, in + y * source.y_stride, width * sizeof(float));
      } else {
        for (ptrdiff_t x = 0; x < width; ++x)
          row[x] = load<float>(in + y * source.y_stride + x * source.x_stride);
      }
      if (normalization.mean) {
        const float* mean =
            normalization.mean + c * normalization.channel_stride + y * normalization.row_stride;
        for (ptrdiff_t x = 0; x < width; ++x) row[x] -= mean[x];
      }
      if (normalization.scale) {
        const float scale = normalization.scale[c], shift = normalization.shift[c];
        for (ptrdiff_t x = 0; x < width; ++x) row[x] = row[x] * scale + shift;
      }
      color::put_floats(row, width, target.dtype, step, out + y * width * step * size);
    }
  }
}

}  // namespace stoker::render
