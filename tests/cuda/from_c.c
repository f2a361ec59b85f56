/* Runs a model with one input, float32[1, 16], on tensors of the GPU, and prints its first output. */
#include <ferrule/cuda.h>
#include <ferrule/runtime.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

static FerruleStatus call(const char* name, FerruleValue argument, FerruleValue* result) {
  FerruleValue function;
  REQUIRE(ferrule_get_function(name, &function) == FERRULE_OK);
  const FerruleStatus status = ferrule_call(function, &argument, 1, result);
  ferrule_release(function);
  return status;
}

int main(int count, char** arguments) {
  FerruleModel* model;
  REQUIRE(count == 2 && ferrule_model_load(arguments[1], NULL, &model, NULL) == FERRULE_OK);

  float numbers[16];
  for (int i = 0; i < 16; ++i) numbers[i] = i;
  FerruleTensor view = {"float32", 2, (int64_t[]){1, 16}, numbers};
  FerruleValue on_host, uploaded, input;
  REQUIRE(ferrule_make_tensor(&view, NULL, NULL, &on_host) == FERRULE_OK);
  REQUIRE(!ferrule_view_device_tensor(on_host, &view));
  REQUIRE(call("cuda.upload", on_host, &uploaded) == FERRULE_OK);
  REQUIRE(!ferrule_view_tensor(uploaded, &view) && ferrule_view_device_tensor(uploaded, &view));
  REQUIRE(ferrule_make_device_tensor(&view, NULL, NULL, &input) == FERRULE_OK);

  FerruleValue outputs, downloaded, error;
  const FerruleValue* items;
  size_t item_count;
  REQUIRE(ferrule_model_run_values(model, &input, 1, NULL, &outputs) == FERRULE_OK);
  REQUIRE(ferrule_view_list(outputs, &items, &item_count) && ferrule_view_device_tensor(items[0], &view));
  REQUIRE(call("cuda.download", items[0], &downloaded) == FERRULE_OK && ferrule_view_tensor(downloaded, &view));
  for (int i = 0; i < view.shape[1]; ++i) printf("%.9g ", ((const float*)view.data)[i]);

  REQUIRE(call("library.determinant", input, &error) == FERRULE_INPUT_ERROR);
  printf("\n%s\n", ferrule_message(error));

  const FerruleValue held[] = {on_host, uploaded, input, outputs, downloaded, error};
  for (size_t i = 0; i < sizeof held / sizeof *held; ++i) ferrule_release(held[i]);
  ferrule_model_free(model);
  return 0;
}
