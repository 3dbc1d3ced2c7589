// A signal between Python threads that is given once.
#pragma once

#include "bindings/python.h"

namespace stoker::bindings {

// Its members are used with the GIL.
class Latch {
 public:
  Latch() : lock_(PyThread_allocate_lock()) {
    if (!lock_) throw std::bad_alloc();
    PyThread_acquire_lock(lock_, NOWAIT_LOCK);
  }
  Latch(const Latch&) = delete;
  Latch& operator=(const Latch&) = delete;
  ~Latch() { PyThread_free_lock(lock_); }

  bool is_open() const { return is_open_; }

  void open() {
    if (std::exchange(is_open_, true) || !is_awaited_) return;
    without_gil([&] { PyThread_release_lock(lock_); });
  }

  // A signal's handler runs at once, as it does for Python's own locks.
  void wait() {
    while (!is_open_) {
      is_awaited_ = true;
      without_gil([&] {
        if (PyThread_acquire_lock_timed(lock_, -1, 1) == PY_LOCK_ACQUIRED) PyThread_release_lock(lock_);
      });
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  }

 private:
  PyThread_type_lock lock_;
  bool is_open_ = false, is_awaited_ = false;
};

}  // namespace stoker::bindings
