/* Running compiled models (.frl files) from C. Link libferrule_runtime, or libferrule, which adds the compiler.
 * docs/deploying.md is the guide.
 *
 * A function that can fail returns a status. After any but FERRULE_OK, its last argument holds the message: read it
 * with ferrule_message and give it to ferrule_release. An argument named `error` or `options` may be NULL.
 *
 * Every function may be called from any thread, and any number of threads may run one model at once.
 *
 * A .frl file holds native code. Load only one that you would trust as a shared library. */
#ifndef FERRULE_RUNTIME_H
#define FERRULE_RUNTIME_H

#include <ferrule/c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of the library, such as "0.1.0". */
FERRULE_API const char* ferrule_version(void);

/* The text of a string value, which lives as long as the value does, or "" for any other value. */
FERRULE_API const char* ferrule_message(FerruleValue error);

/* Loads a shared library that registers the packed functions that a model calls. It stays in the process. */
FERRULE_API FerruleStatus ferrule_load_plugin(const char* path, FerruleValue* error);

/* ---- Loading ---- */

typedef struct FerruleModel FerruleModel;

/* Later releases add fields at the end of each options struct, and zero always means the default:
 *
 *     FerruleLoadOptions options = {.size = sizeof options, .threads = 2}; */
typedef struct FerruleLoadOptions {
  size_t size;
  int64_t memory_limit;  /* The most bytes that the model's runs and streams may hold at once. */
  int32_t threads;       /* The most that one run uses. By default FERRULE_THREADS, or else every usable processor. */
  int32_t borrow_memory; /* For ferrule_model_load_memory: the bytes stay as they are until the model is freed. */
  int64_t map_weights;   /* For ferrule_model_load: the file is not written to in place until the model is freed. */
} FerruleLoadOptions;

/* Every byte is checked, and the weights are copied. With `map_weights` they are mapped read-only instead, and so
 * shared with every other process that maps the file. */
FERRULE_API FerruleStatus ferrule_model_load(const char* path, const FerruleLoadOptions* options, FerruleModel** model,
                                             FerruleValue* error);
/* The bytes are copied. With `borrow_memory`, and `data` at a multiple of 64, the weights are used in place. */
FERRULE_API FerruleStatus ferrule_model_load_memory(const void* data, size_t size, const FerruleLoadOptions* options,
                                                    FerruleModel** model, FerruleValue* error);
/* No run may be under way. Outputs stay valid. NULL will do. */
FERRULE_API void ferrule_model_free(FerruleModel* model);

/* ---- Describing. What these return lives as long as the model. ---- */

/* An input or output. Later releases may add fields at the end. */
typedef struct FerrulePort {
  const char* name;
  const char* dtype;             /* NumPy's name, such as "float32", or "string". */
  int64_t rank;                  /* -1 if it varies. Each array below has this many entries. */
  const int64_t* shape;          /* -1 for a size that varies. */
  const int64_t* min_shape;      /* The bounds of each size. */
  const int64_t* max_shape;      /* INT64_MAX where there is none. */
  const char* const* axis_names; /* "" for an axis with no name. */
  int32_t is_sequence;           /* Its value is a list of tensors, or of maps. */
  int32_t is_optional;           /* Its value may be none. */
  int32_t has_default;           /* The model holds a value for this input, so it may be left out. */
  const char* key_dtype;         /* NULL unless it is a map or a sequence of maps, whose values are of `dtype`. */
} FerrulePort;

FERRULE_API size_t ferrule_model_input_count(const FerruleModel* model);
FERRULE_API size_t ferrule_model_output_count(const FerruleModel* model);
/* NULL past the last. */
FERRULE_API const FerrulePort* ferrule_model_input(const FerruleModel* model, size_t index);
FERRULE_API const FerrulePort* ferrule_model_output(const FerruleModel* model, size_t index);

/* The key of one of the model's key and value pairs, or NULL past the last. */
FERRULE_API const char* ferrule_model_metadata_key(const FerruleModel* model, size_t index);
/* NULL if there is no such key. */
FERRULE_API const char* ferrule_model_metadata(const FerruleModel* model, const char* key);

/* ---- Running ---- */

/* Once cancelled, a token stops every run that was given it, now or later, with FERRULE_CANCELLED. */
typedef struct FerruleCancelToken FerruleCancelToken;

/* NULL if memory has run out. */
FERRULE_API FerruleCancelToken* ferrule_cancel_token_create(void);
/* A signal handler may call this too. */
FERRULE_API void ferrule_cancel(FerruleCancelToken* token);
/* No run that was given it may be under way. NULL will do. */
FERRULE_API void ferrule_cancel_token_free(FerruleCancelToken* token);

typedef struct FerruleRunOptions {
  size_t size;
  double timeout_seconds; /* After this long the run stops with FERRULE_CANCELLED. */
  const FerruleCancelToken* cancel;
} FerruleRunOptions;

#define FERRULE_MAX_RANK 32

/* The caller's memory for one output. */
typedef struct FerruleBuffer {
  void* data;
  size_t capacity; /* In bytes. */
  /* A run fills in the rest. */
  size_t bytes;
  const char* dtype; /* NULL for an optional output that has no value. */
  size_t rank;
  int64_t shape[FERRULE_MAX_RANK];
} FerruleBuffer;

/* Runs on the caller's memory, for a model whose inputs and outputs are tensors of numbers.
 *
 * Inputs are in the model's order, and are only read. One is left out if its dtype is NULL or it is past `input_count`.
 * There is a buffer for each output, which may be the memory of an input. If any is too small, the status is
 * FERRULE_INPUT_ERROR, no data is written, and each buffer's `bytes` says what it needs. After any other failure
 * the buffers may hold anything, but no input has been overwritten. */
FERRULE_API FerruleStatus ferrule_model_run(const FerruleModel* model, const FerruleTensor* inputs, size_t input_count,
                                            FerruleBuffer* outputs, size_t output_count,
                                            const FerruleRunOptions* options, FerruleValue* error);

/* Runs on values, for any model, and allocates the outputs. `result` becomes a list with one value for each.
 *
 * A value is a tensor, a list of tensors for a sequence, or none for an input that is left out or an empty optional.
 * A map is a list of two tensors of rank 1, its keys and then its values, and a sequence of maps is a list of those. */
FERRULE_API FerruleStatus ferrule_model_run_values(const FerruleModel* model, const FerruleValue* inputs,
                                                   size_t input_count, const FerruleRunOptions* options,
                                                   FerruleValue* result);

/* ---- Streams ---- */

/* A series of runs in which some outputs stay inside and feed the next run, as a decoder's key/value cache does. A
 * stream serves one thread at a time, and keeps its model alive. docs/streams.md is the guide. */
typedef struct FerruleStream FerruleStream;

/* The names of an output and of the input that it feeds. */
typedef struct FerruleCarry {
  const char* output;
  const char* input;
} FerruleCarry;

/* With no carries it takes those that have the usual names, such as "present.0.key" and "past_key_values.0.key". */
FERRULE_API FerruleStatus ferrule_stream_create(const FerruleModel* model, const FerruleCarry* carries,
                                                size_t carry_count, FerruleStream** stream, FerruleValue* error);
/* The copy has the same state, and goes its own way from there. */
FERRULE_API FerruleStatus ferrule_stream_copy(const FerruleStream* stream, FerruleStream** copy, FerruleValue* error);
/* NULL will do. */
FERRULE_API void ferrule_stream_free(FerruleStream* stream);

/* As ferrule_model_run and ferrule_model_run_values. Leave out the inputs that are carried, unless they are to replace
 * the stream's state. An output that is carried has no value. After a failure the stream is as it was. */
FERRULE_API FerruleStatus ferrule_stream_run(FerruleStream* stream, const FerruleTensor* inputs, size_t input_count,
                                             FerruleBuffer* outputs, size_t output_count,
                                             const FerruleRunOptions* options, FerruleValue* error);
FERRULE_API FerruleStatus ferrule_stream_run_values(FerruleStream* stream, const FerruleValue* inputs,
                                                    size_t input_count, const FerruleRunOptions* options,
                                                    FerruleValue* result);

/* The number of positions that its caches hold. */
FERRULE_API int64_t ferrule_stream_length(const FerruleStream* stream);
/* Forgets the positions from `length` on. With 0 it forgets all state, as a new stream has none. */
FERRULE_API FerruleStatus ferrule_stream_rewind(FerruleStream* stream, int64_t length, FerruleValue* error);
/* `result` becomes a list with a value for each input: a copy of its state, or none. */
FERRULE_API FerruleStatus ferrule_stream_state(const FerruleStream* stream, FerruleValue* result);

/* ---- Tensors of strings ---- */

/* `strings` is a list of strings in row-major order, which are copied. */
FERRULE_API FerruleStatus ferrule_make_string_tensor(FerruleValue strings, size_t rank, const int64_t* shape,
                                                     FerruleValue* result);
/* `result` becomes a list of two lists: the strings in row-major order, and the sizes. */
FERRULE_API FerruleStatus ferrule_read_string_tensor(FerruleValue tensor, FerruleValue* result);

#ifdef __cplusplus
}
#endif

#endif
