// Makes each open of a .jpg file take 5 ms longer, as on a network file system. slow_disk.py builds and
// preloads it.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/fcntl.h>  // the flags alone; <fcntl.h> may define open itself
#include <stdarg.h>
#include <string.h>
#include <time.h>

_Atomic long slow_opens;

static void delay(const char* path) {
  const char* suffix = path ? strrchr(path, '.') : NULL;
  if (!suffix || strcmp(suffix, ".jpg") != 0) return;
  slow_opens++;
  nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
}

// Every open and openat ends here. A mode is passed only where the call may create a file.
static int open_slowly(int folder, const char* path, int flags, va_list rest) {
  const int mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;
  int (*real)(int, const char*, int, ...) = dlsym(RTLD_NEXT, "openat64");
  delay(path);
  return real(folder, path, flags, mode);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int file = open_slowly(AT_FDCWD, path, flags, rest);
  va_end(rest);
  return file;
}

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int file = open_slowly(folder, path, flags, rest);
  va_end(rest);
  return file;
}

void* fopen(const char* path, const char* mode) {
  void* (*real)(const char*, const char*) = dlsym(RTLD_NEXT, "fopen64");
  delay(path);
  return real(path, mode);
}

int open64(const char*, int, ...) __attribute__((alias("open")));
int openat64(int, const char*, int, ...) __attribute__((alias("openat")));
void* fopen64(const char*, const char*) __attribute__((alias("fopen")));
