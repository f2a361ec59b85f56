#include "runtime_api/boundary.h"

using namespace ferrule;
using namespace ferrule::c_interface;

const char* ferrule_message(FerruleValue error) {
  return error.tag == FERRULE_STRING ? borrow(error).string().c_str() : "";
}

FerruleStatus ferrule_make_string_tensor(FerruleValue strings, size_t rank, const int64_t* shape,
                                         FerruleValue* result) {
  return deliver(result, [&]() -> ffi::Any {
    const std::span sizes = given(shape, rank, "shape");
    auto texts = ffi::unpack<std::vector<std::string>>(borrow(strings));
    const int64_t count = byte_size(DType::U8, sizes);
    if (std::ssize(texts) != count) throw input_error("expected {} strings, got {}", count, texts.size());
    return Tensor::of_strings({sizes.begin(), sizes.end()}, std::move(texts));
  });
}

FerruleStatus ferrule_read_string_tensor(FerruleValue tensor, FerruleValue* result) {
  return deliver(result, [&] {
    const Tensor& held = borrow(tensor).tensor();
    if (held.dtype() != DType::String) throw input_error("expected strings, got {}", long_name_of(held.dtype()));
    std::vector<ffi::Any> strings;
    for (int64_t i = 0; i < held.size(); ++i) strings.emplace_back(held.string_at(i));
    return ffi::Any::list({ffi::Any::list(std::move(strings)), ffi::pack(held.shape())});
  });
}
