#include "codegen/llvm/functions.h"

#include <algorithm>
#include <array>

#include "codegen/llvm/statements.h"
#include "loop/walk.h"
#include "runtime/abi.h"

namespace ferrule::codegen {

using namespace loop;

namespace {

/// LLVM's passes have a fixed cost for each function, which is most of the time that a small one takes.
void skip_optimisation(const Ir& ir, Value function) {
  add_attribute(ir, function, LLVMAttributeFunctionIndex, "noinline");
  add_attribute(ir, function, LLVMAttributeFunctionIndex, "optnone");
}

/// Whether the statements leave all their work to parallel loops, which become functions of their own.
bool only_dispatches(const Block& block) {
  return std::ranges::all_of(block, [](const Stmt& stmt) {
    return stmt.visit(Overloaded{
        [](const For& loop) { return loop.kind == LoopKind::Parallel; },
        [](const If& branch) { return only_dispatches(branch.then_body) && only_dispatches(branch.else_body); },
        [](const Let& let) { return !let.value.type().is_vector(); },
        [](const Check&) { return true; },
        [](const auto&) { return false; },
    });
  });
}

/// A function that takes the Context and then `parameters`.
Value declare(const Ir& ir, const std::string& symbol, const std::vector<Parameter>& parameters) {
  std::vector types = {ir.type(DType::Handle)};
  for (const Parameter& parameter : parameters) types.push_back(ir.type(parameter.variable.type()));
  Value function = LLVMAddFunction(ir.module(), symbol.c_str(), ir.status_function(std::move(types)));
  for (size_t i = 0; i < parameters.size(); ++i) {
    const bool is_pointer = parameters[i].variable.type() == Type(DType::Handle);
    if (is_pointer && parameters[i].is_exclusive) add_attribute(ir, function, i + 2, "noalias");
  }
  add_attribute(ir, function, LLVMAttributeFunctionIndex, "nounwind");
  // Without these, LLVM splits 512-bit vectors in two.
  const std::string vector_bits = std::to_string(ir.target().vector_bytes * 8);
  LLVMAddTargetDependentFunctionAttr(function, "min-legal-vector-width", vector_bits.c_str());
  LLVMAddTargetDependentFunctionAttr(function, "prefer-vector-width", vector_bits.c_str());
  return function;
}

Value declare(const Ir& ir, const Function& function, const Symbols& symbols) {
  const std::string symbol = symbols.symbol_of(function);
  if (Value known = LLVMGetNamedFunction(ir.module(), symbol.c_str())) return known;
  std::vector<Parameter> parameters;
  for (const Expr& variable : function.parameters) parameters.push_back({variable, true});
  Value declared = declare(ir, symbol, parameters);
  if (!symbols.is_entry(function)) LLVMSetVisibility(declared, LLVMHiddenVisibility);
  return declared;
}

/// Stands for a parameter that only generated code refers to.
Parameter unnamed(DType dtype) { return {Scalar::from_bits(dtype, 0), false}; }

/// Emits one LLVM function for a CPU.
class HostEmitter : public StmtEmitter {
 public:
  /// `source` is the function that the statements come from.
  HostEmitter(const Ir& ir, const Function& source, const Symbols& symbols, Value function)
      : StmtEmitter(ir, function), source_(source), symbols_(symbols) {}

  void emit_whole_function() {
    if (only_dispatches(source_.body)) skip_optimisation(ir_, function_);
    for (size_t i = 0; i < source_.parameters.size(); ++i) expressions_.define(source_.parameters[i], parameter(i + 1));
    emit(source_.body);
    LLVMBuildRet(ir_, ir_.zero(DType::I32));
  }

 private:
  Value context() const { return parameter(0); }

  void emit_for_machine(const Stmt& stmt) override {
    stmt.visit(Overloaded{
        [&](const For& loop) { emit_parallel(loop); },
        [&](const Prefetch& prefetch) { emit_prefetch(prefetch); },
        [&](const Check& check) { emit_check(check); },
        [&](const Call& invocation) { emit_call(invocation); },
        [&](const CallService& invocation) { emit_service(invocation); },
        [](const auto&) { throw internal_error("a CPU has no barriers, warps or shared memory"); },
    });
  }

  void emit_prefetch(const Prefetch& prefetch) {
    Value address = expressions_.emit_address(DType::U8, prefetch.pointer, 0);
    Value for_reading = ir_.integer(DType::I32, 0);
    Value locality = ir_.integer(DType::I32, prefetch.cache_level == 1 ? 3 : 2);
    Value of_data = ir_.integer(DType::I32, 1);
    ir_.intrinsic("llvm.prefetch", {address, for_reading, locality, of_data});
  }

  void emit_check(const Check& check) {
    return_unless(expressions_.emit(check.condition), [&] {
      Value values = emit_words(check.values);
      Value kind = ir_.integer(DType::I32, static_cast<int>(check.kind));
      return call(ir_.context_member(offsetof(abi::Context, fail)),
                  {kind, ir_.text(check.message), values, int64(std::ssize(check.values))});
    });
  }

  void emit_call(const Call& invocation) {
    const Function& callee = symbols_.named(invocation.function);
    if (callee.parameters.size() != invocation.arguments.size()) {
      throw internal_error("{} takes {} arguments, not {}", callee.name, callee.parameters.size(),
                           invocation.arguments.size());
    }
    std::vector<Value> arguments;
    for (size_t i = 0; i < callee.parameters.size(); ++i) {
      arguments.push_back(emit_as(callee.parameters[i], invocation.arguments[i]));
    }
    return_on_failure(call(declare(ir_, callee, symbols_), std::move(arguments)));
  }

  void emit_service(const CallService& invocation) {
    const auto* found = std::find(abi::service_names.begin(), abi::service_names.end(), invocation.service);
    if (found == abi::service_names.end()) throw internal_error("there is no service '{}'", invocation.service);
    Value arguments = emit_words(invocation.arguments);
    Value services = ir_.context_member(offsetof(abi::Context, services));
    Value entry = ir_.element(DType::Handle, services, int64(found - abi::service_names.begin()));
    Value result = ir_.allocate(ir_.type(DType::I64));
    return_on_failure(
        call(ir_.load(DType::Handle, entry), {arguments, int64(std::ssize(invocation.arguments)), result}));
    if (invocation.result.defined()) expressions_.define(invocation.result, ir_.load(invocation.result.type(), result));
  }

  /// The loop becomes a function of (captures..., begin, end), whose parameters say which pointers are exclusive. The
  /// thread pool reaches it through an abi::Task, which unpacks those from a closure of (captures..., begin).
  void emit_parallel(const For& loop) {
    if (loop.kind != LoopKind::Parallel) throw internal_error("a CPU has no blocks or threads to bind a loop to");
    Value begin = expressions_.emit_int64(loop.begin);
    Value end = expressions_.emit_int64(loop.end);
    const std::vector<Parameter> captures = captures_of(loop, source_);
    std::vector<Value> arguments;
    for (const Parameter& capture : captures) arguments.push_back(expressions_.emit(capture.variable));
    arguments.push_back(begin);
    std::vector<LLVMTypeRef> members(arguments.size());
    std::transform(arguments.begin(), arguments.end(), members.begin(), LLVMTypeOf);
    LLVMTypeRef closure_type = LLVMStructTypeInContext(ir_.context(), members.data(), members.size(), /*Packed=*/0);

    Value range = outline_range(loop, captures);
    Value extent = ir_.binary(LLVMSub, end, begin);
    BasicBlock after = ir_.add_block("after");
    BasicBlock shared = ir_.add_block("shared");
    BasicBlock alone = ir_.add_block("alone");
    LLVMBuildCondBr(ir_, ir_.compare(LLVMIntSGT, extent, int64(1)), shared, alone);

    ir_.move_to(shared);
    Value task = outline_task(range, closure_type);
    Value closure = ir_.allocate(closure_type);
    for (size_t i = 0; i < arguments.size(); ++i) {
      LLVMBuildStore(ir_, arguments[i], LLVMBuildStructGEP2(ir_, closure_type, closure, i, ""));
    }
    return_on_failure(call(ir_.context_member(offsetof(abi::Context, parallel_for)), {task, closure, extent}));
    LLVMBuildBr(ir_, after);

    ir_.move_to(alone);
    arguments.push_back(end);
    return_on_failure(call(range, std::move(arguments)));
    LLVMBuildBr(ir_, after);
    ir_.move_to(after);
  }

  Value outline_range(const For& loop, std::vector<Parameter> parameters) {
    const size_t count = parameters.size();
    parameters.insert(parameters.end(), 2, unnamed(DType::I64));
    return outline(".range", parameters, [&](HostEmitter& range) {
      for (size_t i = 0; i < count; ++i) range.expressions_.define(parameters[i].variable, range.parameter(i + 1));
      range.emit_serial(loop, range.parameter(count + 1), range.parameter(count + 2));
      return ir_.zero(DType::I32);
    });
  }

  Value outline_task(Value range, LLVMTypeRef closure_type) {
    return outline(".task", {unnamed(DType::Handle), unnamed(DType::I64), unnamed(DType::I64)}, [&](HostEmitter& task) {
      skip_optimisation(ir_, task.function_);
      std::vector<Value> arguments;
      for (unsigned i = 0; i < LLVMCountStructElementTypes(closure_type); ++i) {
        Value member = LLVMBuildStructGEP2(ir_, closure_type, task.parameter(1), i, "");
        arguments.push_back(LLVMBuildLoad2(ir_, LLVMStructGetTypeAtIndex(closure_type, i), member, ""));
      }
      Value first = arguments.back();
      arguments.back() = ir_.binary(LLVMAdd, first, task.parameter(2));
      arguments.push_back(ir_.binary(LLVMAdd, first, task.parameter(3)));
      return task.call(range, std::move(arguments));
    });
  }

  /// A function of this module alone, which returns the status that `body` gives.
  Value outline(const char* suffix, const std::vector<Parameter>& parameters, FunctionRef<Value(HostEmitter&)> body) {
    BasicBlock resume = ir_.block();
    Value function = declare(ir_, symbols_.symbol_of(source_) + suffix, parameters);
    LLVMSetLinkage(function, LLVMInternalLinkage);
    HostEmitter emitter(ir_, source_, symbols_, function);
    LLVMBuildRet(ir_, body(emitter));
    ir_.move_to(resume);
    return function;
  }

  /// An array of int64 on the stack.
  Value emit_words(const std::vector<Expr>& values) {
    Value array = ir_.allocate(LLVMArrayType2(ir_.type(DType::I64), values.size()));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      Value word = expressions_.emit_int64(values[i]);
      LLVMBuildStore(ir_, word, ir_.element(DType::I64, array, int64(i)));
    }
    return array;
  }

  /// Passes the Context and then `arguments`, and gives the status.
  Value call(Value callee, std::vector<Value> arguments) const {
    arguments.insert(arguments.begin(), context());
    return ir_.call(ir_.type(DType::I32), callee, std::move(arguments));
  }

  void return_on_failure(Value status) {
    return_unless(ir_.compare(LLVMIntEQ, status, ir_.zero(DType::I32)), [&] { return status; });
  }

  void return_unless(Value condition, FunctionRef<Value()> emit_status) {
    unless(condition, [&] { LLVMBuildRet(ir_, emit_status()); });
  }

  const Function& source_;
  const Symbols& symbols_;
};

}  // namespace

Symbols::Symbols(const Module& module) : entry_(module.functions.data()) {
  if (module.functions.empty()) throw internal_error("the module has no functions");
  for (const Function& function : module.functions) {
    if (!functions_.emplace(function.name, &function).second) {
      throw internal_error("two functions are named '{}'", function.name);
    }
  }
}

const Function& Symbols::named(const std::string& name) const {
  const auto found = functions_.find(name);
  if (found == functions_.end()) throw internal_error("there is no function '{}'", name);
  return *found->second;
}

std::string Symbols::symbol_of(const Function& function) const {
  return is_entry(function) ? std::string(abi::entry_name) : "ferrule." + function.name;
}

void emit_function(const Ir& ir, const Function& function, const Symbols& symbols) {
  try {
    HostEmitter(ir, function, symbols, declare(ir, function, symbols)).emit_whole_function();
  } catch (const Error& error) {
    throw error.at(fmt::format("generating code for {}", function.name));
  }
}

}  // namespace ferrule::codegen
