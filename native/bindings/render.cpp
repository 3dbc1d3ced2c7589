// Turns Python's tuples into jobs. Each call takes a list, so that the GIL changes hands once for many
// images.
#include <nanobind/stl/vector.h>

#include <cmath>
#include <deque>
#include <memory>

#include "bindings/python.h"
#include "color/unfilter.h"
#include "render/renderer.h"

namespace stoker::bindings {
namespace {

struct File : render::Encoded {
  std::unique_ptr<Exported> owner;  // of borrowed bytes
};

struct Target {
  color::Target target;
  std::unique_ptr<Exported> array;
};

// Reads a tuple from left to right.
class Fields {
 public:
  explicit Fields(nb::handle tuple) : tuple_(tuple) {
    if (!PyTuple_Check(tuple.ptr())) throw nb::type_error("expected a tuple");
  }

  nb::handle object() {
    PyObject* item = PyTuple_GetItem(tuple_.ptr(), at_++);
    if (!item) throw nb::python_error();
    return item;
  }

  template <class T>
  T next() {
    return nb::cast<T>(object());
  }

  int integer() { return next<int>(); }

  double real() {
    const auto value = next<double>();
    if (!std::isfinite(value)) throw nb::value_error("expected a finite number");
    return value;
  }

  template <class Enum>
  Enum choice(Enum last) {
    const int value = integer();
    if (value < 0 || value > static_cast<int>(last)) throw nb::value_error("a code is out of range");
    return static_cast<Enum>(value);
  }

  resample::Axis axis() {
    Fields f(object());
    return {f.integer(), f.integer(), f.integer(), f.integer(), f.integer(),
            f.integer(), f.integer(), f.integer(), f.integer()};
  }

  Fill fill() {
    Fields f(object());
    return {f.next<uint8_t>(), f.next<uint8_t>(), f.next<uint8_t>(), f.next<uint8_t>()};
  }

 private:
  nb::handle tuple_;
  Py_ssize_t at_ = 0;
};

render::Step to_step(nb::handle tuple) {
  enum class Kind { window, warp, blur, adjustment };
  using resample::Filter;
  Fields f(tuple);
  const Kind kind = f.choice(Kind::adjustment);
  const size_t account = f.next<uint16_t>();
  switch (kind) {
    case Kind::window:
      return {resample::Window{f.axis(), f.axis(), f.choice(Filter::lanczos), f.next<bool>(),
                               f.choice(resample::Border::symmetric), f.fill()},
              account};
    case Kind::warp: {
      Fields m(f.object());
      return {resample::Warp{{m.real(), m.real(), m.real(), m.real(), m.real(), m.real()},
                             f.integer(),
                             f.integer(),
                             f.choice(Filter::bicubic),
                             f.fill()},
              account};
    }
    case Kind::blur:
      return {resample::Blur{f.integer(), f.integer(), f.real()}, account};
    default:
      return {color::Adjustment{f.choice(color::Tone::offset), f.real(), f.real(), f.real()}, account};
  }
}

int to_int(Py_ssize_t size) {
  if (size > INT_MAX) throw nb::value_error("an array is too large");
  return static_cast<int>(size);
}

color::Centring to_centring(nb::handle tuple, const color::Target& target, std::deque<Exported>& arrays) {
  Fields f(tuple);
  const Exported& mean = arrays.emplace_back(f.object(), PyBUF_STRIDES);
  const auto scale = f.next<std::vector<float>>(), shift = f.next<std::vector<float>>();
  const size_t channels = target.channels;
  if (target.interleaved || target.dtype != color::DType::float32 || mean->ndim != 3 || mean->itemsize != 4 ||
      mean->shape[0] != target.channels || mean->shape[1] != target.height ||
      mean->shape[2] != target.width || (mean->strides[2] != 4 && target.width > 1) ||
      scale.size() != channels || shift.size() != channels) {
    throw nb::value_error("a mean does not fit its target");
  }
  color::Centring centring{static_cast<const float*>(mean->buf), mean->strides[0] / 4, mean->strides[1] / 4};
  std::copy(scale.begin(), scale.end(), centring.scale);
  std::copy(shift.begin(), shift.end(), centring.shift);
  return centring;
}

color::Yuv to_frame(nb::handle tuple, std::deque<Exported>& arrays) {
  Fields f(tuple);
  color::Yuv frame{{}, {}, f.next<uint16_t>(), f.next<uint16_t>(), f.next<bool>()};
  Fields m(f.object());
  frame.matrix = {m.next<int16_t>(), m.next<int16_t>(), m.next<int16_t>(),
                  m.next<int16_t>(), m.next<int16_t>(), m.next<int16_t>()};
  for (int c = 0; c < 3; ++c) {
    const Bytes bytes = arrays.emplace_back(f.object(), PyBUF_SIMPLE).bytes();
    const size_t stride = f.next<uint32_t>(), width = c ? (frame.width + 1) / 2 : frame.width;
    const size_t last_row = (frame.height - 1) >> (c ? frame.chroma_shift : 0);
    if (!frame.width || !frame.height || last_row * stride + width > bytes.size) {
      throw nb::value_error("a frame's plane is too small");
    }
    frame.plane[c] = bytes.data;
    frame.stride[c] = stride;
  }
  return frame;
}

render::Job to_job(nb::handle tuple, bool wants_entry, std::deque<Exported>& arrays) {
  Fields f(tuple);
  render::Job job;
  job.wants_entry = wants_entry;
  if (const nb::handle source = f.object(); nb::isinstance<File>(source)) {
    job.encoded = nb::cast<const File*>(source);
  } else if (nb::isinstance<nb::tuple>(source)) {
    job.frame = to_frame(source, arrays);
  } else {
    const Exported& array = arrays.emplace_back(source, PyBUF_STRIDES);
    if (array->ndim != 3 || array->itemsize != 1) throw nb::value_error("pixels must be a uint8 HWC array");
    job.array = {array.bytes().data,      array->strides[1],       array->strides[0],      array->strides[2],
                 to_int(array->shape[1]), to_int(array->shape[0]), to_int(array->shape[2])};
  }
  job.orientation = f.integer();
  job.gray = f.next<bool>();
  if (const nb::handle entry = f.object(); nb::isinstance<nb::bytes>(entry)) {
    job.entry.bytes = arrays.emplace_back(entry, PyBUF_SIMPLE).bytes();
  } else if (!entry.is_none()) {
    Fields place(entry);
    job.entry = {{}, place.integer(), place.next<uint32_t>(), place.next<uint32_t>()};
  }
  for (const nb::handle item : f.next<nb::list>()) {
    Fields fields(item);
    render::Output& output = job.outputs.emplace_back();
    for (const nb::handle step : fields.next<nb::list>()) output.steps.push_back(to_step(step));
    output.target = &fields.next<const Target&>().target;
    output.image = fields.integer();
    if (const nb::handle centring = fields.object(); !centring.is_none()) {
      output.centring = to_centring(centring, *output.target, arrays);
    }
  }
  return job;
}

void make_target(Target* self, nb::handle array, bool interleaved, int dtype, bool reversed,
                 const std::vector<float>& scale, const std::vector<float>& shift, int depth) {
  auto exported = std::make_unique<Exported>(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
  const Exported& view = *exported;
  if (view->ndim != 4 || dtype < 0 || dtype > static_cast<int>(color::DType::bfloat16)) {
    throw nb::value_error("a target has four axes and a known type");
  }
  color::Target target;
  target.data = static_cast<uint8_t*>(view->buf);
  target.images = to_int(view->shape[0]);
  target.height = to_int(view->shape[interleaved ? 1 : 2]);
  target.width = to_int(view->shape[interleaved ? 2 : 3]);
  target.channels = to_int(view->shape[interleaved ? 3 : 1]);
  target.interleaved = interleaved;
  target.depth = depth;
  if (depth < 1 || target.images % depth || (interleaved && depth > 1)) {
    throw nb::value_error("a target's depth does not fit its array");
  }
  target.reversed = reversed;
  target.dtype = static_cast<color::DType>(dtype);
  const size_t channels = target.channels;
  if (channels < 1 || channels > kMaxChannels || scale.size() != channels || shift.size() != channels ||
      static_cast<size_t>(view->itemsize) != size_of(target.dtype)) {
    throw nb::value_error("a target's channels or type do not match its array");
  }
  std::copy(scale.begin(), scale.end(), target.scale);
  std::copy(shift.begin(), shift.end(), target.shift);
  new (self) Target{target, std::move(exported)};
}

void fill_target(const Target& self, nb::handle pixels) {
  const Exported exported(pixels, PyBUF_C_CONTIGUOUS);
  const color::Target& target = self.target;
  const size_t value_size = size_of(target.dtype);
  if (value_size == 1 || exported.bytes().size * value_size != target.images * target.image_size()) {
    throw nb::value_error("the pixels do not fit a target of floats");
  }
  without_gil([&] {
    const color::Centring none;
    Buffer scratch;
    for (int i = 0; i < target.images; ++i) {
      const uint8_t* image = exported.bytes().data + (target.image(i) - target.data) / value_size;
      color::Store(target, i, none, scratch).put_image(image);
    }
  });
}

nb::list open_files(const nb::list& items) {
  nb::list results;
  std::vector<std::pair<File*, nb::bytes>> paths;
  std::vector<std::pair<File*, Bytes>> contents;
  for (const nb::handle item : items) {
    const nb::object result = nb::type<File>()();
    auto* file = nb::cast<File*>(result);
    results.append(result);
    if (!nb::isinstance<nb::str>(item)) {
      file->owner = std::make_unique<Exported>(item, PyBUF_SIMPLE);
      contents.emplace_back(file, file->owner->bytes());
    } else if (PyObject* path = nullptr; PyUnicode_FSConverter(item.ptr(), static_cast<void*>(&path))) {
      paths.emplace_back(file, nb::steal<nb::bytes>(path));
    } else {
      PyErr_Clear();  // a name that no file can have
      file->error = ENOENT;
    }
  }
  std::vector<const char*> names;
  names.reserve(paths.size());
  for (const auto& path : paths) names.push_back(path.second.c_str());
  without_gil([&] {
    for (size_t i = 0; i < paths.size(); ++i) paths[i].first->read(names[i]);
    for (const auto& [file, bytes] : contents) file->borrow(bytes);
  });
  return results;
}

int export_file(PyObject* self, Py_buffer* view, int flags) {
  const Bytes bytes = nb::inst_ptr<File>(self)->bytes;
  static uint8_t nothing;
  return PyBuffer_FillInfo(view, self, bytes.data ? const_cast<uint8_t*>(bytes.data) : &nothing,
                           static_cast<Py_ssize_t>(bytes.size), 1, flags);
}

nb::list read_extents(const nb::list& tuples) {
  struct Request {
    std::string path;
    uint64_t offset, count;
    nb::object result;
    File* part = nb::cast<File*>(result);
    int64_t file_size = 0, modified_ns = 0;
  };
  std::vector<Request> requests;
  for (const nb::handle tuple : tuples) {
    Fields f(tuple);
    requests.push_back(
        {f.next<nb::bytes>().c_str(), f.next<uint64_t>(), f.next<uint64_t>(), nb::type<File>()()});
  }
  without_gil([&] {
    for (auto at = requests.begin(); at != requests.end();) {
      const std::string& path = at->path;
      for (const OpenFile file(path.c_str()); at != requests.end() && at->path == path; ++at) {
        at->part->read(file, at->offset, at->count);
        at->file_size = file.size;
        at->modified_ns = file.modified_ns;
      }
    }
  });
  nb::list results;
  for (const Request& request : requests) {
    results.append(nb::make_tuple(request.result, request.file_size, request.modified_ns));
  }
  return results;
}

nb::tuple render_jobs(const nb::list& tuples, bool wants_entries, bool drafts) {
  std::deque<Exported> arrays;
  std::vector<render::Job> jobs;
  for (const nb::handle tuple : tuples)
    jobs.emplace_back(to_job(tuple, wants_entries, arrays)).drafts = drafts;
  std::vector<render::Outcome> outcomes;
  std::vector<double> seconds;
  without_gil([&] {
    thread_local const auto renderer = std::make_unique<render::Renderer>();
    render::Stopwatch stopwatch;
    for (const render::Job& job : jobs) outcomes.push_back(renderer->run(job, stopwatch));
    seconds = stopwatch.seconds();
  });

  nb::list irregular, entries;
  int hits = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const auto& [is_irregular, used_entry, entry] = outcomes[i];
    hits += used_entry;
    if (is_irregular) irregular.append(i);
    if (!entry.empty())
      entries.append(nb::make_tuple(jobs[i].encoded->digest.key, nb::bytes(entry.data(), entry.size())));
  }
  return nb::make_tuple(irregular, entries, hits, seconds);
}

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
  without_gil(
      [&] { sound = color::unfilter(in, row_size, height, step, static_cast<uint8_t*>(pixels->buf)); });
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

}  // namespace

void bind_render(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(export_file)}, {0, nullptr}};
  nb::class_<File>(module, "File", nb::type_slots(slots))
      .def(nb::init<>())
      .def_prop_ro("error", [](const File& self) { return self.error; })
      .def_prop_ro("key", [](const File& self) { return self.digest.key; })
      .def_prop_ro("size",
                   [](const File& self) -> nb::object {
                     return self.header ? nb::object(nb::make_tuple(self.header->width, self.header->height))
                                        : nb::none();
                   })
      .def_prop_ro("is_gray", [](const File& self) { return self.header && self.header->components == 1; })
      .def_prop_ro("may_be_turned",
                   [](const File& self) { return self.header && self.header->may_be_turned; })
      .def("content", [](const File& self) { return nb::bytes(self.bytes.data, self.bytes.size); });
  nb::class_<Target>(module, "Target").def("__init__", &make_target).def("fill", &fill_target);
  module.def("open_files", &open_files);
  module.def("read_extents", &read_extents);
  module.def("unfilter", &unfilter);
  module.def("hash_rows", &hash_rows);
  module.def("render", &render_jobs);
}

}  // namespace stoker::bindings
