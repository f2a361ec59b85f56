#include "loop/free_variables.h"

#include <unordered_set>

namespace ferrule::loop {
namespace {

class Collector {
 public:
  std::vector<Expr> found;

  void operator()(const Block& block) {
    for (const Stmt& stmt : block) stmt.visit(*this);
  }

  void operator()(const Let& let) {
    use({let.value});
    define(let.variable);
  }
  void operator()(const Assign& assign) { use({assign.variable, assign.value}); }
  void operator()(const Store& store) { use({store.pointer, store.index, store.value, store.mask}); }
  void operator()(const Allocate& allocate) { define(allocate.pointer); }
  void operator()(const Prefetch& prefetch) { use({prefetch.pointer}); }
  void operator()(const For& loop) {
    use({loop.begin, loop.end});
    define(loop.variable);
    (*this)(loop.body);
  }
  void operator()(const While& loop) {
    use({loop.condition});
    (*this)(loop.body);
  }
  void operator()(const If& branch) {
    use({branch.condition});
    (*this)(branch.then_body);
    (*this)(branch.else_body);
  }
  void operator()(const Check& check) {
    use({check.condition});
    use(check.values);
  }
  void operator()(const Call& call) { use(call.arguments); }
  void operator()(const CallService& call) {
    use(call.arguments);
    define(call.result);
  }

  void operator()(const Barrier& /*barrier*/) {}
  void operator()(const WarpShuffle& shuffle) {
    use({shuffle.value, shuffle.lane});
    define(shuffle.result);
  }

 private:
  void define(const Expr& variable) { seen_.insert(variable.get()); }

  void use(const std::vector<Expr>& exprs) {
    for (const Expr& expr : exprs) {
      if (!expr.defined() || !seen_.insert(expr.get()).second) continue;
      if (expr.operation() == Operation::Variable) found.push_back(expr);
      use(expr->operands);
    }
  }

  std::unordered_set<const ExprNode*> seen_;
};

}  // namespace

std::vector<Expr> free_variables(const Block& block) {
  Collector collect;
  collect(block);
  return std::move(collect.found);
}

}  // namespace ferrule::loop
