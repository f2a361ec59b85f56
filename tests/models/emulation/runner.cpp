// Runs one .frl file on the C runtime, for a CPU that has no Python. wire.py describes what it reads and writes.

#include <ferrule/runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace {

int64_t read_integer() {
  int64_t number = 0;
  if (std::fread(&number, sizeof number, 1, stdin) != 1) std::abort();
  return number;
}

std::string read_bytes() {
  std::string bytes(read_integer(), '\0');
  if (std::fread(bytes.data(), 1, bytes.size(), stdin) != bytes.size()) std::abort();
  return bytes;
}

/// Nothing is ever released, since the process is short-lived.
FerruleValue read_value() {
  FerruleValue value{};
  const int64_t tag = read_integer();
  if (tag == FERRULE_STRING) {
    const std::string text = read_bytes();
    ferrule_make_string(text.data(), text.size(), &value);
  } else if (tag == FERRULE_LIST) {
    std::vector<FerruleValue> items(read_integer());
    std::ranges::generate(items, read_value);
    ferrule_make_list(items.data(), items.size(), &value);
  } else if (tag == FERRULE_TENSOR) {
    const std::string dtype = read_bytes();
    std::vector<int64_t> shape(read_integer());
    std::ranges::generate(shape, read_integer);
    if (dtype == "string") {
      ferrule_make_string_tensor(read_value(), shape.size(), shape.data(), &value);
    } else {
      auto* data = new std::string(read_bytes());
      const FerruleTensor tensor = {dtype.c_str(), shape.size(), shape.data(), data->data()};
      ferrule_make_tensor(&tensor, data, nullptr, &value);
    }
  }
  return value;
}

void write_integer(int64_t number) { std::fwrite(&number, sizeof number, 1, stdout); }

void write_bytes(std::string_view bytes) {
  write_integer(std::ssize(bytes));
  std::fwrite(bytes.data(), 1, bytes.size(), stdout);
}

std::vector<FerruleValue> items_of(FerruleValue list) {
  const FerruleValue* items = nullptr;
  size_t count = 0;
  ferrule_view_list(list, &items, &count);
  return {items, items + count};
}

/// The first number in a type's name is its bits.
size_t item_size(const char* dtype) {
  const char* bits = std::strpbrk(dtype, "0123456789");
  return bits == nullptr ? 1 : std::max(std::strtoul(bits, nullptr, 10) / 8, 1UL);
}

void write_value(FerruleValue value) {
  write_integer(value.tag);
  const char* text = nullptr;
  size_t size = 0;
  if (ferrule_view_string(value, &text, &size) != 0) {
    write_bytes({text, size});
  } else if (value.tag == FERRULE_LIST) {
    write_integer(std::ssize(items_of(value)));
    std::ranges::for_each(items_of(value), write_value);
  } else if (FerruleTensor tensor; ferrule_view_tensor(value, &tensor) != 0) {
    write_bytes(tensor.dtype);
    write_integer(static_cast<int64_t>(tensor.rank));
    size = item_size(tensor.dtype);
    for (size_t axis = 0; axis < tensor.rank; ++axis) {
      write_integer(tensor.shape[axis]);
      size *= tensor.shape[axis];
    }
    write_bytes({static_cast<const char*>(tensor.data), size});
  } else if (FerruleValue parts;
             value.tag == FERRULE_TENSOR && ferrule_read_string_tensor(value, &parts) == FERRULE_OK) {
    write_bytes("string");
    const std::vector<FerruleValue> sizes = items_of(items_of(parts)[1]);
    write_integer(std::ssize(sizes));
    for (const FerruleValue extent : sizes) write_integer(extent.as.integer);
    write_value(items_of(parts)[0]);
  }
}

void run(const FerruleModel* model) {
  std::vector<FerruleValue> inputs(ferrule_model_input_count(model));
  for (int64_t count = read_integer(); count > 0; --count) {
    const std::string name = read_bytes();
    size_t place = 0;
    while (ferrule_model_input(model, place)->name != name) ++place;
    inputs[place] = read_value();
  }
  FerruleValue result{};
  write_integer(ferrule_model_run_values(model, inputs.data(), inputs.size(), nullptr, &result));
  write_value(result);
}

}  // namespace

int main() {
  const std::string file = read_bytes();
  const FerruleLoadOptions options = {.size = sizeof options, .threads = static_cast<int32_t>(read_integer())};
  FerruleModel* model = nullptr;
  FerruleValue error{};
  const FerruleStatus status = ferrule_model_load_memory(file.data(), file.size(), &options, &model, &error);
  write_integer(status);
  if (status != FERRULE_OK) {
    write_value(error);
    return 0;
  }
  write_integer(static_cast<int64_t>(ferrule_model_output_count(model)));
  for (size_t i = 0; i < ferrule_model_output_count(model); ++i) write_bytes(ferrule_model_output(model, i)->name);
  for (int64_t runs = read_integer(); runs > 0; --runs) run(model);
  ferrule_model_free(model);
}
