#include <algorithm>

#include "loop/builder.h"
#include "loop/gpu.h"
#include "loop/walk.h"

namespace ferrule::loop {
namespace {

bool is_word(const Expr& variable) {
  return !variable->is_mutable && (variable.type() == Type(DType::I64) || variable.type() == Type(DType::Handle));
}

/// The blocks along x, y and z, and then the threads.
std::vector<Expr> dimensions_of(const Block& launch) {
  std::vector<Expr> dimensions(3, int64_t{1});
  for_each_statement(launch, [&](const Stmt& stmt) {
    const auto* loop = std::get_if<For>(&stmt);
    if (loop != nullptr && is_over_blocks(loop->kind)) dimensions[axis_of(loop->kind)] = max(loop->end, 0);
  });
  for (const int64_t threads : block_size_of(launch)) dimensions.emplace_back(threads);
  return dimensions;
}

class Outliner {
 public:
  std::vector<Function> outlined;

  void rewrite(Block& block, const std::string& name) {
    for (Stmt& stmt : block) {
      if (is_launch(stmt)) {
        stmt = outline({std::move(stmt)}, name);
      } else {
        for (Block* body : bodies_of(stmt)) rewrite(*body, name);
      }
    }
  }

 private:
  CallService outline(Block launch, const std::string& name) {
    std::vector<Expr> arguments = dimensions_of(launch);
    arguments.insert(arguments.begin(), std::ssize(outlined));
    Function function{fmt::format("{}_launch_{}", name, outlined.size())};
    for (const Expr& captured : free_variables(launch)) {
      if (captured.type().is_vector())
        throw unsupported_error("the vector {} cannot be passed to a GPU", captured->name);
      const Expr parameter = is_word(captured) ? captured : variable(captured->name);
      function.parameters.push_back(parameter);
      arguments.push_back(is_word(captured) ? captured : to_word(captured));
      if (!is_word(captured)) function.body.emplace_back(Let{captured, from_word(captured.dtype(), parameter)});
    }
    function.body.push_back(std::move(launch.front()));
    outlined.push_back(std::move(function));
    return {"launch", std::move(arguments)};
  }
};

}  // namespace

std::vector<Function> outline_launches(Module& module) {
  Outliner outliner;
  for (Function& function : module.functions) outliner.rewrite(function.body, function.name);
  return std::move(outliner.outlined);
}

}  // namespace ferrule::loop
