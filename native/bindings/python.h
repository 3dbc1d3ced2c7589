// What every binding needs of the interpreter: buffers, and running without the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

#include "core/bytes.h"

namespace stoker::bindings {

namespace nb = nanobind;

// An object's memory, held until this is destroyed, which needs the GIL.
class Exported {
 public:
  Exported(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  Exported(const Exported&) = delete;
  Exported& operator=(const Exported&) = delete;
  ~Exported() { PyBuffer_Release(&view_); }

  const Py_buffer* operator->() const { return &view_; }
  Bytes bytes() const { return {static_cast<const uint8_t*>(view_.buf), static_cast<size_t>(view_.len)}; }

 private:
  Py_buffer view_{};
};

// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack. That
// would abort the process at the first noexcept frame, so the thread stops here until the process has gone.
struct ParkIfUnwound {
  bool armed = true;
  ~ParkIfUnwound() {
    while (armed) pause();
  }
};

template <class Work>
void without_gil(Work work) {
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  ParkIfUnwound guard;
  PyEval_RestoreThread(state);
  guard.armed = false;
  if (failure) std::rethrow_exception(failure);
}

void bind_draws(nb::module_& module);
void bind_key_table(nb::module_& module);
void bind_render(nb::module_& module);

}  // namespace stoker::bindings
