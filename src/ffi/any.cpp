#include "ffi/any.h"

#include <mutex>

#include "base/error.h"
#include "ffi/zipped_rows.h"

namespace ferrule::ffi {
namespace {

template <typename Content>
struct Box final : FerruleObject {
  explicit Box(Content content) : content(std::move(content)) {}
  Content content;
};

struct Opaque {
  std::string type;
  std::shared_ptr<void> object;
};

struct List {
  struct Source : ZippedRows {
    std::once_flag is_expanded;
  };

  mutable std::vector<Any> items;
  std::unique_ptr<Source> source;  ///< Null, except in a zipped list.
};

std::vector<Any> items_of(const ZippedRows& zipped) {
  const Any keys = zipped.keys;
  const Tensor& rows = zipped.rows;
  const int64_t width = rows.shape()[1];
  std::vector<Any> items(rows.shape()[0]);
  for (size_t i = 0; i < items.size(); ++i) {
    const std::byte* row = rows.data() + i * width * bytes_of(rows.dtype());
    items[i] = Any::list({keys, Tensor(rows.dtype(), {width}, row, rows.owner())});
  }
  return items;
}

template <typename Content>
FerruleValue box(int32_t tag, Content content) {
  return {tag, {.object = new Box<Content>(std::move(content))}};
}

template <typename Content>
const Content& unbox(const FerruleValue& value) {
  return static_cast<const Box<Content>*>(value.as.object)->content;
}

}  // namespace

Any::Any(std::string text) : raw_(box(FERRULE_STRING, std::move(text))) {}
Any::Any(Tensor tensor) : raw_(box(FERRULE_TENSOR, std::move(tensor))) {}
Any Any::list(std::vector<Any> items) { return adopt(box(FERRULE_LIST, List{std::move(items)})); }

Any zipped_list(ZippedRows zipped) {
  if (zipped.keys.shape().size() != 1 || zipped.rows.shape().size() != 2 ||
      zipped.rows.shape()[1] != zipped.keys.size()) {
    throw input_error("a sequence of maps needs a vector of keys, and a matrix with a column for each");
  }
  return Any::adopt(box(FERRULE_LIST, List{{}, std::make_unique<List::Source>(std::move(zipped))}));
}

const ZippedRows* zipped_rows_of(const Any& value) {
  return value.tag() == FERRULE_LIST ? unbox<List>(value.raw()).source.get() : nullptr;
}

Any Any::opaque(std::string type, std::shared_ptr<void> object) {
  return adopt(box(FERRULE_OPAQUE, Opaque{std::move(type), std::move(object)}));
}

void Any::drop_reference() const noexcept {
  if (raw_.as.object->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete raw_.as.object;
}

std::string_view Any::type_name() const {
  switch (tag()) {
    case FERRULE_NONE: return "none";
    case FERRULE_BOOL: return "bool";
    case FERRULE_INT: return "int";
    case FERRULE_FLOAT: return "float";
    case FERRULE_STRING: return "string";
    case FERRULE_TENSOR: return "tensor";
    case FERRULE_LIST: return "list";
    case FERRULE_FUNCTION: return "function";
    case FERRULE_OPAQUE: return unbox<Opaque>(raw_).type;
    default: return "a value of unknown tag";
  }
}

void Any::refuse(std::string_view expected) const { throw input_error("expected {}, got {}", expected, type_name()); }

bool Any::boolean() const {
  if (tag() != FERRULE_BOOL) refuse("bool");
  return raw_.as.integer != 0;
}

int64_t Any::integer() const {
  if (tag() != FERRULE_INT && tag() != FERRULE_BOOL) refuse("int");
  return raw_.as.integer;
}

double Any::real() const {
  if (tag() == FERRULE_INT) return static_cast<double>(raw_.as.integer);
  if (tag() != FERRULE_FLOAT) refuse("float");
  return raw_.as.real;
}

const std::string& Any::string() const {
  if (tag() != FERRULE_STRING) refuse("string");
  return unbox<std::string>(raw_);
}

const Tensor& Any::tensor() const {
  if (tag() != FERRULE_TENSOR) refuse("tensor");
  return unbox<Tensor>(raw_);
}

std::span<const Any> Any::items() const {
  if (tag() != FERRULE_LIST) refuse("list");
  const List& list = unbox<List>(raw_);
  if (list.source) std::call_once(list.source->is_expanded, [&] { list.items = items_of(*list.source); });
  return list.items;
}

const std::shared_ptr<void>& Any::object(std::string_view type) const {
  if (tag() != FERRULE_OPAQUE || type_name() != type) refuse(type);
  return unbox<Opaque>(raw_).object;
}

}  // namespace ferrule::ffi
