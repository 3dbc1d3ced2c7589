// The kernels that Python calls by themselves.
#include "bindings/python.h"
#include "color/blend.h"
#include "core/hash.h"
#include "png/unfilter.h"

namespace stoker::bindings {
namespace {

// Below this many values a loop is over sooner than the GIL would come back.
constexpr size_t kLongLoop = 1 << 17;

bool unfilter(nb::handle filtered, nb::handle array) {
  const Exported rows(filtered, PyBUF_SIMPLE);
  const Exported pixels(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
  if (pixels->ndim != 3 || pixels->itemsize != 1 || pixels->shape[2] < 1 || pixels->shape[2] > 4 ||
      rows.bytes().size != pixels.bytes().size + pixels->shape[0]) {
    throw nb::value_error("the rows do not fit the pixels");
  }
  const uint8_t* in = rows.bytes().data;
  const size_t height = pixels->shape[0], step = pixels->shape[2], row_size = pixels->shape[1] * step;
  bool sound = false;
  without_gil([&] { sound = png::unfilter(in, row_size, height, step, static_cast<uint8_t*>(pixels->buf)); });
  return sound;
}

uint64_t hash_rows(nb::handle plane, uint32_t stride, uint32_t width) {
  const Exported exported(plane, PyBUF_SIMPLE);
  const Bytes bytes = exported.bytes();
  if (!width || width > stride) throw nb::value_error("rows must fit their stride");
  uint64_t hash = 0;
  for (size_t at = 0; at + width <= bytes.size; at += stride)
    hash = combine(hash, digest({bytes.data + at, width}).key);
  return hash >> 32;
}

void blend(nb::handle array, size_t rows, size_t length, float own, float other) {
  const Values<float> values(array);
  if (!rows || !length || values.size() % length || values.size() / length % rows) {
    throw nb::value_error("the rows do not fit the array");
  }
  const auto work = [&] {
    for (size_t at = 0; at < values.size(); at += rows * length)
      color::blend(&values[at], rows, length, own, other);
  };
  values.size() < kLongLoop ? work() : without_gil(work);
}

}  // namespace

void bind_kernels(nb::module_& module) {
  module.def("blend", &blend);
  module.def("hash_rows", &hash_rows);
  module.def("unfilter", &unfilter);
}

}  // namespace stoker::bindings
