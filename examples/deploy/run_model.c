/* Describes a .frl file and runs it, with nothing but libferrule_runtime.
 *
 *     cc run_model.c $(pkg-config --cflags --libs ferrule-runtime) -o run_model
 *     ./run_model model.frl 1x3x224x224 image.raw
 *
 * Each input is a shape ("" for a scalar) and a file of raw elements. The outputs go to output0.raw and so on. */
#include <ferrule/runtime.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void quit(const char* message, const char* detail) {
  fprintf(stderr, "error: %s%s\n", message, detail);
  exit(1);
}

static void check(FerruleStatus status, const FerruleValue* result) {
  if (status != FERRULE_OK) quit(ferrule_message(*result), "");
}

/* The name of a type has its width in it, as in "float32". Bools and narrower types take a byte. */
static size_t bytes_of(const FerruleTensor* tensor) {
  size_t bytes = (strtoul(tensor->dtype + strcspn(tensor->dtype, "0123456789"), NULL, 10) + 7) / 8;
  if (bytes == 0) bytes = 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static void describe(const char* role, const FerrulePort* port) {
  printf("%s %s: %s[", role, port->name, port->dtype);
  for (int64_t axis = 0; axis < port->rank; ++axis) {
    if (axis > 0) printf(", ");
    if (port->shape[axis] >= 0) {
      printf("%" PRId64, port->shape[axis]);
    } else {
      printf("%s", port->axis_names[axis][0] != '\0' ? port->axis_names[axis] : "?");
    }
  }
  printf("%s]\n", port->rank < 0 ? "..." : "");
}

static FerruleValue read_input(const FerrulePort* port, char* sizes, const char* path) {
  int64_t shape[FERRULE_MAX_RANK];
  FerruleTensor tensor = {.dtype = port->dtype, .shape = shape};
  for (const char* size = strtok(sizes, "x"); size && tensor.rank < FERRULE_MAX_RANK; size = strtok(NULL, "x")) {
    shape[tensor.rank++] = strtoll(size, NULL, 10);
  }
  const size_t bytes = bytes_of(&tensor);
  tensor.data = malloc(bytes);
  FILE* file = fopen(path, "rb");
  if (!file || !tensor.data || fread(tensor.data, 1, bytes, file) != bytes) quit("cannot read that shape from ", path);
  fclose(file);

  FerruleValue value;
  check(ferrule_make_tensor(&tensor, tensor.data, free, &value), &value);
  return value;
}

static void write_output(size_t index, FerruleValue value) {
  char path[64];
  snprintf(path, sizeof path, "output%zu.raw", index);
  FerruleTensor tensor;
  if (!ferrule_view_tensor(value, &tensor)) quit("only a tensor of numbers can go in ", path);
  const size_t bytes = bytes_of(&tensor);
  FILE* file = fopen(path, "wb");
  if (!file || fwrite(tensor.data, 1, bytes, file) != bytes || fclose(file) != 0) quit("cannot write ", path);

  printf("wrote %s: ", path);
  for (size_t axis = 0; axis < tensor.rank; ++axis) printf("%s%" PRId64, axis > 0 ? "x" : "", tensor.shape[axis]);
  printf("\n");
}

static void run(const FerruleModel* model, size_t count, char** arguments) {
  if (count > ferrule_model_input_count(model)) quit("the model has fewer inputs than that", "");
  FerruleValue* inputs = calloc(count, sizeof *inputs);
  if (!inputs) quit("out of memory", "");
  for (size_t i = 0; i < count; ++i) {
    inputs[i] = read_input(ferrule_model_input(model, i), arguments[2 * i], arguments[2 * i + 1]);
  }

  const FerruleRunOptions options = {.size = sizeof options, .timeout_seconds = 600};
  FerruleValue result;
  check(ferrule_model_run_values(model, inputs, count, &options, &result), &result);

  const FerruleValue* outputs = NULL;
  size_t output_count = 0;
  ferrule_view_list(result, &outputs, &output_count);
  for (size_t i = 0; i < output_count; ++i) write_output(i, outputs[i]);

  ferrule_release(result);
  for (size_t i = 0; i < count; ++i) ferrule_release(inputs[i]);
  free(inputs);
}

int main(int count, char** arguments) {
  if (count % 2 != 0) quit("usage: run_model MODEL.frl [SHAPE FILE]...", "");
  FerruleModel* model = NULL;
  FerruleValue error;
  check(ferrule_model_load(arguments[1], NULL, &model, &error), &error);

  for (size_t i = 0; i < ferrule_model_input_count(model); ++i) describe("input", ferrule_model_input(model, i));
  for (size_t i = 0; i < ferrule_model_output_count(model); ++i) describe("output", ferrule_model_output(model, i));
  if (count > 2) run(model, (size_t)(count - 2) / 2, arguments + 2);

  ferrule_model_free(model);
  return 0;
}
