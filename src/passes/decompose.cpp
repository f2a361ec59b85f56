#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ferrule::passes {

Program decompose(const Program& program) {
  return rewrite(program, [](const Node& node) {
    return node.op.form() == OpForm::Composite ? node.op.decompose(node.inputs) : Values{};
  });
}

}  // namespace ferrule::passes
