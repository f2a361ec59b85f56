/* The library that programs get in place of libonnxruntime.
 *
 * `ferrule exec` loads it into every process, so it is small and needs only the C library. Ferrule itself, and with it
 * libstdc++, is loaded by the first call of OrtGetApiBase, when a program that brings a newer libstdc++ has loaded its
 * own. */
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

typedef void* (*Opener)(const char* path, int flags);

static char own_path[PATH_MAX];

/* It runs at the start, since the path may be relative to a working directory that then changes. */
__attribute__((constructor)) static void find_own_path(void) {
  Dl_info holder;
  if (own_path[0] != '\0' || dladdr(own_path, &holder) == 0) return;
  if (realpath(holder.dli_fname, own_path) == NULL) own_path[0] = '\0';
}

/* Only a Python has this. */
extern void Py_Initialize(void) __attribute__((weak));

/* Scripts often set PYTHONPATH for the Python that they start, which would then run on ONNX Runtime. */
__attribute__((constructor)) static void restore_python_path(void) {
  if (Py_Initialize == NULL) return;
  const char* folder = getenv("FERRULE_STARTUP");
  if (folder == NULL) return;
  const char* rest = getenv("PYTHONPATH");
  if (rest == NULL) rest = "";
  if (strcspn(rest, ":") == strlen(folder) && strncmp(rest, folder, strlen(folder)) == 0) return;
  char* list = NULL;
  if (asprintf(&list, "%s%s%s", folder, *rest == '\0' ? "" : ":", rest) < 0) return;
  setenv("PYTHONPATH", list, 1);
  free(list);
}

static void* open_ferrule(void) {
  /* The wheel has a second copy of this library, in onnxruntime/capi. */
  static const char* const folders[] = {"", "../../"};
  find_own_path();
  const char* slash = strrchr(own_path, '/');
  const int folder_length = slash == NULL ? 0 : (int)(slash - own_path) + 1;
  char path[PATH_MAX + 64];
  for (size_t i = 0; i < sizeof folders / sizeof *folders; ++i) {
    snprintf(path, sizeof path, "%.*s%slibferrule_ort_api.so", folder_length, own_path, folders[i]);
    if (access(path, F_OK) == 0) return dlopen(path, RTLD_NOW | RTLD_LOCAL);
  }
  return dlopen("libferrule_ort_api.so", RTLD_NOW | RTLD_LOCAL);
}

EXPORTED const void* OrtGetApiBase(void) {
  void* library = open_ferrule();
  const void* (*base)(void) = library == NULL ? NULL : (const void* (*)(void))dlsym(library, "ferrule_ort_api_base");
  if (base != NULL) return base();
  /* The interface has no way to report this. */
  fprintf(stderr, "ferrule: %s\n", dlerror());
  return NULL;
}

/* The CPU's provider is always there. */
EXPORTED void* OrtSessionOptionsAppendExecutionProvider_CPU(void* options, int uses_arena) {
  (void)options;
  (void)uses_arena;
  return NULL;
}

static void* failed_status(const char* message) {
  typedef void* (*CreateStatus)(int code, const char* message);
  typedef const CreateStatus* (*GetApi)(uint32_t version);
  enum { ort_fail = 1 };
  /* Each is the first function of its table. The options came from that table, so Ferrule has been loaded. */
  const GetApi get_api = *(const GetApi*)OrtGetApiBase();
  return (*get_api(1))(ort_fail, message);
}

/* Other builds of ONNX Runtime export these. Without them a program would not load, or else would hand Ferrule's
 * options to its own library, which has another layout for them. They read no argument. */
#define ABSENT_PROVIDER(name)                                                                       \
  EXPORTED void* OrtSessionOptionsAppendExecutionProvider_##name(void) {                            \
    return failed_status("the provider " #name " is not available, as Ferrule has only the CPU's"); \
  }
ABSENT_PROVIDER(CUDA)
ABSENT_PROVIDER(Dnnl)
ABSENT_PROVIDER(MIGraphX)
ABSENT_PROVIDER(OpenVINO)
ABSENT_PROVIDER(ROCM)
ABSENT_PROVIDER(Tensorrt)

/* It is libonnxruntime.so with any version after it. The tools that pack a wheel put a hash before the dot. */
static bool is_onnx_runtime(const char* name) {
  static const char stem[] = "libonnxruntime";
  if (strncmp(name, stem, strlen(stem)) != 0) return false;
  name += strlen(stem);
  if (*name == '-') name += 1 + strspn(name + 1, "0123456789abcdef");
  return strncmp(name, ".so", 3) == 0;
}

/* A program that opens ONNX Runtime by its name and looks for OrtGetApiBase in it would pass a preloaded library by. */
EXPORTED void* dlopen(const char* path, int flags) {
  const char* name = path == NULL ? "" : basename(path);
  if (is_onnx_runtime(name)) {
    find_own_path();
    path = own_path;
  } else if (strstr(name, "onnxruntime_pybind11_state") == name && getenv("FERRULE_LOADING_TOOLS") == NULL) {
    fputs("ferrule: warning: this Python ignores PYTHONPATH, so its models run on ONNX Runtime\n", stderr);
  }
  /* dlopen searches the paths of the library that it will return to, so this has to be a tail call. */
  return ((Opener)dlsym(RTLD_NEXT, "dlopen"))(path, flags);
}
