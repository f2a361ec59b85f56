#include "graph/value.h"

#include "base/error.h"

namespace ferrule {

ValueData& Value::data() const {
  if (data_ == nullptr) throw model_error("a required input is missing");
  return *data_;
}

GraphBuilder& Value::builder() const {
  if (data().builder == nullptr) throw internal_error("a value of a finished program was used to build another");
  return *data().builder;
}

}  // namespace ferrule
