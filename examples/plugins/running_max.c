/* A plugin in plain C. It adds the operator com.example::RunningMax, and a pass that removes a second one in a row.
 *
 *     cc -shared -fPIC -I "$(python -c 'import ferrule; print(ferrule.get_include())')" running_max.c -o running_max.so
 *     ferrule run MODEL --plugins running_max.so */
#include <ferrule/plugin.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL "example.running_max"

/* Holds the values that one callback makes, and its first failure, after which its calls do nothing. */
typedef struct Work {
  FerruleValue made[32];
  size_t count;
  FerruleStatus status;
} Work;

static const FerruleValue none = {FERRULE_NONE, {0}};
static const FerruleValue no = {FERRULE_BOOL, {0}};

static FerruleValue* next(Work* work) { return &work->made[work->count++]; }
static FerruleValue last(const Work* work) { return work->made[work->count - 1]; }

static FerruleValue text(Work* work, const char* characters) {
  if (!work->status) work->status = ferrule_make_string(characters, strlen(characters), next(work));
  return last(work);
}

static FerruleValue list(Work* work, size_t count, const FerruleValue* items) {
  if (!work->status) work->status = ferrule_make_list(items, count, next(work));
  return last(work);
}

static FerruleValue pair(Work* work, FerruleValue a, FerruleValue b) { return list(work, 2, (FerruleValue[]){a, b}); }

static FerruleValue function(Work* work, FerruleCallback callback) {
  if (!work->status) work->status = ferrule_make_function(callback, NULL, NULL, next(work));
  return last(work);
}

static FerruleValue call(Work* work, const char* name, size_t count, const FerruleValue* arguments) {
  if (!work->status) work->status = ferrule_get_function(name, next(work));
  const FerruleValue callee = last(work);
  if (!work->status) work->status = ferrule_call(callee, arguments, count, next(work));
  return last(work);
}

/* Gives the caller `value`, or the message of the failure, and releases the rest. */
static FerruleStatus finish(Work* work, FerruleValue value, FerruleValue* result) {
  *result = work->status ? last(work) : value;
  ferrule_retain(*result);
  for (size_t i = 0; i < work->count; ++i) ferrule_release(work->made[i]);
  return work->status;
}

static FerruleStatus fail(FerruleStatus status, const char* message, FerruleValue* result) {
  ferrule_make_string(message, strlen(message), result);
  return status;
}

/* None if there is no such item. */
static FerruleValue item(FerruleValue from, size_t index) {
  const FerruleValue* items = NULL;
  size_t count = 0;
  return ferrule_view_list(from, &items, &count) && index < count ? items[index] : none;
}

static int is_text(FerruleValue value, const char* expected) {
  const char* characters = NULL;
  size_t size = 0;
  return ferrule_view_string(value, &characters, &size) && strcmp(characters, expected) == 0;
}

/* The packed function that runs with the model: y[..., i] is the largest of x[..., 0] to x[..., i]. */
static FerruleStatus running_max(void* state, const FerruleValue* arguments, size_t count, FerruleValue* result) {
  (void)state;
  FerruleTensor x;
  if (count != 1 || !ferrule_view_tensor(arguments[0], &x) || strcmp(x.dtype, "float32") != 0 || x.rank == 0) {
    return fail(FERRULE_INPUT_ERROR, "RunningMax takes one float32 tensor with at least one axis", result);
  }
  int64_t size = 1;
  for (size_t axis = 0; axis < x.rank; ++axis) size *= x.shape[axis];
  float* y = malloc((size + 1) * sizeof(float));
  if (y == NULL) return fail(FERRULE_RESOURCE_ERROR, "out of memory", result);
  memcpy(y, x.data, size * sizeof(float));
  for (int64_t i = 0; i < size; ++i) {
    if (i % x.shape[x.rank - 1] != 0 && y[i - 1] > y[i]) y[i] = y[i - 1];
  }
  return ferrule_make_tensor(&(FerruleTensor){x.dtype, x.rank, x.shape, y}, y, free, result);
}

/* (builder, inputs, attributes, output count): a call of the packed function, whose result has the input's type. */
static FerruleStatus convert(void* state, const FerruleValue* arguments, size_t count, FerruleValue* result) {
  (void)state, (void)count;
  Work work = {0};
  const FerruleValue x = item(arguments[1], 0);
  const FerruleValue dtype = call(&work, "graph.dtype", 1, &x);
  const FerruleValue type = pair(&work, dtype, call(&work, "graph.shape", 1, &x));
  const FerruleValue callee = pair(&work, text(&work, "function"), text(&work, KERNEL));
  const FerruleValue results = pair(&work, text(&work, "results"), list(&work, 1, &type));
  const FerruleValue node[] = {arguments[0], text(&work, "library_call"), arguments[1], pair(&work, callee, results)};
  return finish(&work, call(&work, "graph.add", 4, node), result);
}

static int is_running_max(Work* work, FerruleValue node) {
  if (node.tag == FERRULE_NONE || !is_text(call(work, "graph.op", 1, &node), "library_call")) return 0;
  const FerruleValue fields = call(work, "graph.fields", 1, &node);
  for (size_t i = 0; item(fields, i).tag != FERRULE_NONE; ++i) {
    if (is_text(item(item(fields, i), 0), "function")) return is_text(item(item(fields, i), 1), KERNEL);
  }
  return 0;
}

/* (builder, node): the running maximum of a running maximum is its input. */
static FerruleStatus rule(void* state, const FerruleValue* arguments, size_t count, FerruleValue* result) {
  (void)state, (void)count;
  Work work = {0};
  if (!is_running_max(&work, arguments[1])) return finish(&work, none, result);
  const FerruleValue x = item(call(&work, "graph.inputs", 1, &arguments[1]), 0);
  return finish(&work, is_running_max(&work, call(&work, "graph.producer", 1, &x)) ? x : none, result);
}

/* (program, fetch, target) */
static FerruleStatus pass(void* state, const FerruleValue* arguments, size_t count, FerruleValue* result) {
  (void)state, (void)count;
  Work work = {0};
  return finish(&work, call(&work, "graph.rewrite", 2, (FerruleValue[]){arguments[0], function(&work, rule)}), result);
}

FERRULE_PLUGIN(result) {
  Work work = {0};
  const FerruleValue kernel = function(&work, running_max);
  if (!work.status) work.status = ferrule_register_function(KERNEL, kernel, 0, next(&work));
  const FerruleValue op[] = {text(&work, "com.example::RunningMax"), function(&work, convert), no};
  call(&work, "plugin.add_op", 3, op);
  const FerruleValue placed[] = {text(&work, "merge-running-max"), function(&work, pass), none,
                                 text(&work, "remove-identities"), no};
  call(&work, "plugin.add_pass", 5, placed);
  return finish(&work, none, result);
}
