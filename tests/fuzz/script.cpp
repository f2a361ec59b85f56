#include "script/script.h"

#include "fuzz.h"

void parse(std::string_view bytes) {
  using namespace ferrule;
  const script::Script script("kernels.py", std::string(bytes));
  for (const script::Definition& definition : script.definitions) {
    if (definition.is_elementwise) {
      const loop::Expr input = loop::variable("x", DType::F32);
      script::read_elementwise(script, definition, {&input, 1}, {}, {});
    } else {
      std::vector<std::string> functions;
      script::read_kernel(script, definition, {}, functions);
    }
  }
}
