/* Ferrule's C interface: tagged values, and packed functions that take and return them.
 *
 * Arguments are borrowed for the length of a call. Whatever a call puts in `result` belongs to the caller, who gives
 * it to ferrule_release. Every function here may be called from any thread. */
#ifndef FERRULE_C_API_H
#define FERRULE_C_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRULE_API __attribute__((visibility("default")))

/* After any status but FERRULE_OK, `result` holds the message as a string. */
typedef int32_t FerruleStatus;
enum {
  FERRULE_OK = 0,
  FERRULE_INPUT_ERROR = 1,
  FERRULE_MODEL_ERROR = 2,
  FERRULE_UNSUPPORTED_ERROR = 3,
  FERRULE_RESOURCE_ERROR = 4,
  FERRULE_CANCELLED = 5,
  FERRULE_INTERNAL_ERROR = 6
};

/* Values from FERRULE_STRING on are references to counted objects. */
enum {
  FERRULE_NONE = 0,
  FERRULE_BOOL = 1,
  FERRULE_INT = 2,
  FERRULE_FLOAT = 3,
  FERRULE_STRING = 16,
  FERRULE_TENSOR = 17,
  FERRULE_LIST = 18,
  FERRULE_FUNCTION = 19,
  FERRULE_OPAQUE = 20
};

typedef struct FerruleObject FerruleObject;

typedef struct FerruleValue {
  int32_t tag;
  union {
    int64_t integer; /* FERRULE_BOOL and FERRULE_INT */
    double real;
    FerruleObject* object;
  } as;
} FerruleValue;

/* The calling convention of every packed function. `result` starts as none. */
typedef FerruleStatus (*FerruleCallback)(void* state, const FerruleValue* arguments, size_t count,
                                         FerruleValue* result);
/* Called once, when the last reference to an object goes. Wherever one is asked for, NULL will do. */
typedef void (*FerruleDeleter)(void* state);

/* A dense row-major array in host memory. */
typedef struct FerruleTensor {
  const char* dtype; /* NumPy's name, such as "float32". Types narrower than a byte take a byte for each element. */
  size_t rank;
  const int64_t* shape;
  void* data;
} FerruleTensor;

/* Both accept a value of any tag. */
FERRULE_API void ferrule_retain(FerruleValue value);
FERRULE_API void ferrule_release(FerruleValue value);

/* Strings and lists are copied. The others take over `state`, and delete it at once if they fail. */
FERRULE_API FerruleStatus ferrule_make_string(const char* text, size_t size, FerruleValue* result);
FERRULE_API FerruleStatus ferrule_make_list(const FerruleValue* items, size_t count, FerruleValue* result);
FERRULE_API FerruleStatus ferrule_make_tensor(const FerruleTensor* tensor, void* state, FerruleDeleter deleter,
                                              FerruleValue* result);
FERRULE_API FerruleStatus ferrule_make_function(FerruleCallback callback, void* state, FerruleDeleter deleter,
                                                FerruleValue* result);
FERRULE_API FerruleStatus ferrule_make_opaque(const char* type, void* state, FerruleDeleter deleter,
                                              FerruleValue* result);

/* Each returns 1 and fills in a view that lives as long as the value, or returns 0 if the value is something else.
 * A string is followed by a zero byte. A tensor of strings has no view. */
FERRULE_API int ferrule_view_string(FerruleValue value, const char** text, size_t* size);
FERRULE_API int ferrule_view_list(FerruleValue value, const FerruleValue** items, size_t* count);
FERRULE_API int ferrule_view_tensor(FerruleValue value, FerruleTensor* tensor);
FERRULE_API int ferrule_view_opaque(FerruleValue value, const char* type, void** state);

FERRULE_API FerruleStatus ferrule_call(FerruleValue function, const FerruleValue* arguments, size_t count,
                                       FerruleValue* result);

/* The process's registry. A function that was handed out stays valid after its name is removed or overridden. */
FERRULE_API FerruleStatus ferrule_register_function(const char* name, FerruleValue function, int may_override,
                                                    FerruleValue* result);
/* Gives none when nothing has the name. */
FERRULE_API FerruleStatus ferrule_get_function(const char* name, FerruleValue* result);
/* Gives whether something had the name. */
FERRULE_API FerruleStatus ferrule_remove_function(const char* name, FerruleValue* result);
/* Gives a sorted list of names. */
FERRULE_API FerruleStatus ferrule_list_functions(FerruleValue* result);

#ifdef __cplusplus
}
#endif

#endif
