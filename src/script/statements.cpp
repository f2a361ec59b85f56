// Reads a kernel: its signature, and then its statements.

#include <algorithm>
#include <utility>

#include "base/tensor.h"
#include "loop/simplify.h"
#include "loop/traverse.h"
#include "loop/typing.h"
#include "script/expressions.h"
#include "script/operators.h"

namespace ferrule::script {
namespace {

using loop::Expr;
using Kind = Syntax::Kind;
using Statements = std::span<const Syntax>;

constexpr int64_t max_steps = 200'000;
constexpr int64_t max_stack_bytes = 64 << 10;
/// A vectorized loop up to this long is one vector. Another goes `strip_lanes` at a time.
constexpr int64_t max_whole_lanes = 64;
constexpr int strip_lanes = 16;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// One target or value, or several in brackets.
Statements items_of(const Syntax& syntax) {
  return syntax.is_sequence() ? Statements(syntax.children) : Statements(&syntax, 1);
}

bool assigns(Statements statements, const std::string& name) {
  return std::ranges::any_of(statements, [&](const Syntax& statement) {
    if (!statement.is(Kind::Assign) && !statement.is(Kind::Update)) return assigns(statement.children, name);
    return std::ranges::any_of(items_of(statement[0]), [&](const Syntax& target) { return target.is_name(name); });
  });
}

class KernelReader : ExpressionReader {
 public:
  KernelReader(const Script& script, const Definition& definition, const std::map<std::string, Expr>& known,
               std::vector<std::string>& functions)
      : ExpressionReader(script, definition, max_steps), known_(known), functions_(functions) {}

  Kernel run(bool reads_body) {
    try {
      if (definition.is_elementwise)
        throw definition.syntax.error("{} is elementwise, and runs only in a model", definition.name());
      Statements body = at(definition.syntax.position, [&] { return read_header(); });
      if (!body.empty() && body.back().is(Kind::Return) && body.back()[0].is(Kind::Tuple) &&
          body.back()[0].children.empty()) {
        body = body.first(body.size() - 1);
      }
      if (reads_body) read_block(body);
    } catch (const PlacedError& error) {
      throw script.explain(error);
    }
    kernel_.function.body = code.finish();
    return std::move(kernel_);
  }

 private:
  /// A buffer that each thread of a parallel loop has for itself.
  struct Private {
    Expr pointer;
    Expr bytes;
  };

  // The signature.

  /// Returns the statements that follow the declarations.
  Statements read_header() {
    for (const Syntax& parameter : definition.parameters()) declare_parameter(parameter);
    // Only now, as a shape may name a scalar parameter that comes later.
    for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
      const Syntax& type = definition.parameters()[i][0];
      if (!type.is(Kind::Call) && !type.is(Kind::Subscript)) continue;
      const auto arguments = arguments_of(type, {"shape", "dtype", "align", "offset_factor", "scope"}, 1);
      match(kernel_.parameters[i], kernel_.parameters[i].name, *arguments[0], arguments[1]);
    }
    Statements body = definition.body();
    while (!body.empty() && read_declaration(body.front())) body = body.subspan(1);
    check_signature();
    for (const Parameter& parameter : kernel_.parameters) kernel_.function.parameters.push_back(parameter.variable);
    std::ranges::copy(kernel_.sizes, std::back_inserter(kernel_.function.parameters));
    return body;
  }

  void declare_parameter(const Syntax& syntax) {
    const Syntax& type = syntax[0];
    if (type.is_name("None"))
      throw syntax.error("{} needs a type, such as T.Buffer((\"n\",), \"float32\") or T.float32", syntax.text);
    Parameter& parameter = kernel_.parameters.emplace_back(Parameter{syntax.text});
    const bool is_buffer = (type.is(Kind::Call) || type.is(Kind::Subscript)) && script.member(type[0]) == "Buffer";
    const bool is_scalar = !is_buffer && script.member(type) != "handle";
    const loop::Type held = is_scalar ? read_type(type) : DType::Handle;
    if (held.is_vector()) throw type.error("a parameter cannot be a vector");
    parameter.type.dtype = held.dtype;
    parameter.variable = loop::variable(syntax.text, held);
    if (!syntax[1].is_name("None")) {
      if (!is_scalar) throw syntax[1].error("a buffer cannot have a default");
      parameter.fallback = at(syntax[1].position, [&] { return widened_to(held, read(syntax[1])); });
      if (!parameter.fallback.constant()) throw syntax[1].error("a default must be a constant");
    }
    bind_given(parameter.variable);
  }

  void bind_given(const Expr& variable) {
    const auto known = known_.find(variable->name);
    scope.names[variable->name] = {known != known_.end() ? known->second : variable};
  }

  /// `n = T.int64()`, `A = T.match_buffer(a, ...)` and `T.func_attr(...)`.
  bool read_declaration(const Syntax& statement) {
    if (!statement.is(Kind::Assign)) return script.callee(statement) == "func_attr";
    const Statements targets = items_of(statement[0]);
    const Statements values = items_of(statement[1]);
    const auto declares_size = [&](const Syntax& value) {
      const std::string name = script.callee(value);
      const bool has_value = value.children.size() > 1 && !value[1].is(Kind::Keyword);
      return is_one_of(name, {"var", "Var", "SizeVar"}) || (is_one_of(name, {"int32", "int64"}) && !has_value);
    };
    if (targets.size() != values.size() ||
        !std::ranges::all_of(targets, [](const Syntax& x) { return x.is(Kind::Name); }))
      return false;
    if (std::ranges::all_of(values, declares_size)) {
      for (const Syntax& target : targets) declare_size(target.text);
      return true;
    }
    if (script.callee(statement[1]) != "match_buffer") return false;
    const auto arguments =
        arguments_of(statement[1], {"param", "shape", "dtype", "align", "offset_factor", "scope"}, 2);
    const auto parameter = std::ranges::find(kernel_.parameters, arguments[0]->text, &Parameter::name);
    if (parameter == kernel_.parameters.end() || parameter->type.dtype != DType::Handle) {
      throw arguments[0]->error("expected a parameter of the type T.handle that is not matched yet");
    }
    at(statement.position, [&] { match(*parameter, targets[0].text, *arguments[1], arguments[2]); });
    return true;
  }

  void declare_size(const std::string& name) {
    if (!scope.names.contains(name)) bind_given(kernel_.sizes.emplace_back(loop::size_variable(name)));
  }

  void match(Parameter& parameter, const std::string& name, const Syntax& shape, const Syntax* dtype) {
    const Binding binding = read_buffer(parameter.variable, shape, dtype, /*declares_sizes=*/true);
    if (!std::ranges::all_of(binding.array->shape, is_stable))
      throw shape.error("a shape cannot depend on a buffer's elements");
    parameter.type = *binding.array;
    scope.names[name] = binding;
  }

  Binding read_buffer(const Expr& pointer, const Syntax& shape, const Syntax* dtype, bool declares_sizes) {
    const loop::Type type = dtype != nullptr ? read_type(*dtype) : DType::F32;
    Array array{type.dtype};
    for (const Syntax& written : items_of(resolved(shape))) {
      const Syntax& size = resolved(written);
      array.shape.push_back(
          loop::simplify(size.is(Kind::String) ? read_quoted_size(size, declares_sizes) : read_index(written)));
      if (array.shape.back()->bounds.max < 0) throw size.error("a size cannot be negative");
    }
    if (type.is_vector()) array.shape.emplace_back(Scalar::of_integer(DType::I64, type.lanes));
    if (array.shape.size() > max_rank) throw shape.error("a buffer has at most {} axes", max_rank);
    return {pointer, std::move(array), type.is_vector()};
  }

  /// "n" or "2 * n + 1"
  Expr read_quoted_size(const Syntax& size, bool declares_sizes) {
    const auto declare = [&](const auto& self, const Syntax& part) -> void {
      if (part.is(Kind::Name)) declare_size(part.text);
      for (const Syntax& child : Statements(part.children).subspan(part.is(Kind::Call) ? 1 : 0)) self(self, child);
    };
    try {
      const std::vector<Syntax> parts = parse(size.text, Dialect::KernelScript);
      if (parts.size() != 1) throw size.error("expected a size");
      if (declares_sizes) declare(declare, parts[0]);
      return read_index(parts[0]);
    } catch (const PlacedError& error) {
      throw error_at(size.position, error.cause);
    }
  }

  void check_signature() {
    std::vector<const Parameter*> given;
    for (size_t i = 0; i < kernel_.parameters.size(); ++i) {
      const Parameter& parameter = kernel_.parameters[i];
      if (parameter.type.dtype == DType::Handle) {
        throw definition.parameters()[i].error("{} needs a T.match_buffer at the top of the function", parameter.name);
      }
      if (parameter.is_buffer()) given.push_back(&parameter);
    }
    if (!definition.op.empty()) {
      if (given.size() <= definition.outputs) {
        throw definition.syntax.error("the operator needs an input buffer, and then {} for its outputs",
                                      definition.outputs);
      }
      given.resize(given.size() - definition.outputs);
      for (const Parameter* input : given) inputs_.insert(input->variable->id);
    }
    for (const Expr& size : kernel_.sizes) {
      const auto tells = [&](const Parameter* buffer) {
        return std::ranges::any_of(buffer->type.shape, [&](const Expr& dim) { return loop::same(dim, size); });
      };
      if (known_.contains(size->name) || std::ranges::any_of(given, tells)) continue;
      throw definition.syntax.error(
          "nothing tells the size {}: it must be a whole axis of an input, or a scalar parameter", size->name);
    }
  }

  // Statements.

  void scoped(FunctionRef<void()> body) {
    Scope outer = scope;
    body();
    scope = std::move(outer);
  }

  void read_block(Statements statements) {
    scoped([&] {
      for (size_t i = 0; i < statements.size(); ++i) {
        const Syntax& statement = statements[i];
        const Statements rest = statements.subspan(i + 1);
        step(statement);
        if (script.callee(statement) == "where") {
          return branch(read_condition(*arguments_of(statement, {"predicate"}, 1)[0]), rest, {});
        }
        at(statement.position, [&] { read_statement(statement, rest); });
      }
    });
  }

  void read_statement(const Syntax& statement, Statements rest) {
    switch (statement.kind) {
      case Kind::Assign: return read_assignment(statement[0], statement[1], rest);
      case Kind::Update:
        return assign(statement[0], apply_operator(statement.text, {read(statement[0]), read(statement[1])}), rest);
      case Kind::Annotated: return assign(statement, 0, rest);
      case Kind::If: return branch(read_condition(statement[0]), statement[1].children, statement[2].children);
      case Kind::For: return read_for(statement[0], statement[1], statement[2].children);
      case Kind::While: return read_while(statement[0], statement[1].children);
      case Kind::With: return read_with(statement[0], statement[1].children);
      case Kind::Assert: return read_assert(statement);
      case Kind::Return:
        throw statement.error("a kernel returns nothing, and only at its end: it writes to its buffers");
      default: break;
    }
    const std::string name = script.callee(statement);
    if (name == "call_packed") return call_packed(statement, 0);
    if (name == "evaluate") {
      const Syntax& value = *arguments_of(statement, {"value"}, 1)[0];
      return script.callee(value) == "call_packed" ? call_packed(value, 0) : static_cast<void>(read(value));
    }
    if (!is_one_of(name, {"reads", "writes", "block_attr", "sblock_attr", "func_attr"}))
      throw statement.error("this is not a statement of the kernel language");
  }

  void branch(const Expr& condition, Statements then_body, Statements else_body) {
    const auto side = [&](bool value, Statements body) {
      scoped([&] {
        assume(condition, value);
        read_block(body);
      });
    };
    code.when(condition, [&] { side(true, then_body); }, [&] { side(false, else_body); });
  }

  void read_assert(const Syntax& statement) {
    const bool has_message = !statement[1].is_name("None");
    if (has_message && !statement[1].is(Kind::String)) throw statement[1].error("expected a string");
    const Expr condition = read_condition(statement[0]);
    check(condition, statement.position, "assertion failed" + (has_message ? ": " + statement[1].text : ""));
    assume(condition);
  }

  /// The condition goes through a variable, since its bounds checks must run before every trip.
  void read_while(const Syntax& condition, Statements body) {
    const Expr goes_on = code.local("goes_on", read_condition(condition));
    code.repeat_while(goes_on, [&] {
      read_block(body);
      scoped([&] { code.assign(goes_on, read_condition(condition)); });
    });
  }

  void read_with(const Syntax& context, Statements body) {
    const std::string name = script.callee(context);
    if (name == "init") {
      if (!is_first_.defined()) throw context.error("T.init belongs in a T.block");
      if (is_first_.lanes() > 1) require_one_iteration(context);
      return code.when(Expr(is_first_), [&] { read_block(body); });
    }
    if (name != "block" && name != "sblock") throw context.error("expected T.block, T.sblock or T.init");
    const Expr outer = std::exchange(is_first_, true);
    read_block(body);
    is_first_ = outer;
  }

  // Assignments.

  void read_assignment(const Syntax& target, const Syntax& value, Statements rest) {
    const std::string name = script.callee(value);
    if (name.starts_with("axis.")) return read_axes(items_of(target), name.substr(5), value);
    if (is_one_of(name, {"alloc_buffer", "sblock_alloc_buffer", "alloc_local", "decl_buffer"}))
      return allocate(target, value);
    if (name == "match_buffer") throw value.error("T.match_buffer belongs at the top of the function");
    if (name == "call_packed") return assign_packed(target, value, rest);
    if (!target.is_sequence()) return assign(target, read(value), rest);
    if (!value.is_sequence() || value.children.size() != target.children.size())
      throw value.error("expected {} values", target.children.size());
    std::vector<Expr> values;
    for (const Syntax& item : value.children) values.push_back(named("item", read(item)));
    for (size_t i = 0; i < values.size(); ++i) assign(target[i], values[i], rest);
  }

  /// Index arithmetic stays as it is written, where proofs and the code generator can see into it.
  Expr named(const std::string& name, const Expr& value) {
    return is_integer(value.dtype()) && value->weight <= 32 && is_stable(value) ? value : code.let(name, value);
  }

  /// `rest` is where a new variable is in scope.
  void assign(const Syntax& target, Expr value, Statements rest) {
    if (target.is(Kind::Subscript)) return store(target, value);
    if (!target.is(Kind::Name) && !target.is(Kind::Annotated))
      throw target.error("expected a name or an element of a buffer");
    if (const auto old = scope.names.find(target.text); old != scope.names.end() && target.is(Kind::Name)) {
      if (!old->second.value->is_mutable)
        throw target.error("{} is a parameter, a size, a buffer or a loop variable, and cannot be assigned to",
                           target.text);
      if (old->second.region != scope.region)
        throw target.error("{} is defined outside this parallel loop, and cannot be assigned to in it", target.text);
      return code.assign(old->second.value, widened_to(old->second.value.type(), value));
    }
    if (const Syntax* type = annotation_of(target)) {
      const loop::Type declared = read_type(*type);
      value = loop::coerce(scope.lanes > 1 ? value.type().with(declared.dtype) : declared, value);
    }
    const bool changes = assigns(rest, target.text);
    if (changes && scope.lanes > 1) value = loop::splat(value, scope.lanes);
    scope.names[target.text] = {.value = changes ? code.local(target.text, value) : named(target.text, value),
                                .region = scope.region};
  }

  /// Null if there is none. TVM marks what is assigned once with `T.let` or `T.let[type]`.
  const Syntax* annotation_of(const Syntax& target) const {
    if (!target.is(Kind::Annotated) || script.member(target[0]) == "let") return nullptr;
    const bool is_wrapped =
        target[0].is(Kind::Subscript) && target[0].children.size() == 2 && script.member(target[0][0]) == "let";
    return is_wrapped ? &target[0][1] : &target[0];
  }

  void store(const Syntax& target, const Expr& value) {
    const auto [buffer, position] = locate(target);
    if (position.lanes() == 1 || position.operation() == loop::Operation::Splat) require_one_iteration(target);
    mark_written(target, buffer.pointer);
    code.store(buffer, position, loop::coerce(position.type().with(buffer.dtype), value));
  }

  void mark_written(const Syntax& target, const Expr& pointer) {
    if (inputs_.contains(pointer->id))
      throw target.error("{} is an input of the operator, and cannot be written to", target[0].text);
    for (Parameter& parameter : kernel_.parameters) parameter.is_written |= loop::same(parameter.variable, pointer);
  }

  void read_axes(Statements targets, const std::string& kind, const Syntax& call) {
    if (!is_first_.defined()) throw call.error("T.axis belongs in a T.block");
    std::vector<Expr> values;
    const auto add = [&](const Expr& value, bool is_reduced, const Expr& first) {
      values.push_back(named("axis", loop::as_index(value)));
      if (is_reduced) is_first_ = is_first_ && values.back() == first;
    };
    if (kind == "remap") {
      const auto arguments = arguments_of(call, {"kinds", "bindings", "dtype"}, 2);
      const std::string& kinds = arguments[0]->text;
      const Statements loops = items_of(*arguments[1]);
      if (!arguments[0]->is(Kind::String) || kinds.size() != loops.size() ||
          kinds.find_first_not_of("SR") != std::string::npos) {
        throw arguments[0]->error("expected an S or an R for each of the {} loop variables", loops.size());
      }
      for (size_t i = 0; i < loops.size(); ++i) {
        const auto found = scope.names.find(loops[i].text);
        if (found == scope.names.end() || !found->second.first.defined())
          throw loops[i].error("expected a loop variable");
        add(read(loops[i]), kinds[i] == 'R', found->second.first);
      }
    } else if (is_one_of(kind, {"spatial", "S", "reduce", "R", "scan", "opaque"})) {
      const auto arguments = arguments_of(call, {"dom", "binding", "dtype"}, 2);
      const Statements domain = items_of(*arguments[0]);
      add(read(*arguments[1]), kind == "reduce" || kind == "R", domain.size() == 2 ? read_index(domain[0]) : 0);
    } else {
      throw call.error("expected T.axis.remap, T.axis.spatial or T.axis.reduce");
    }
    if (targets.size() != values.size()) throw call.error("this gives {} axes, not {}", values.size(), targets.size());
    for (size_t i = 0; i < values.size(); ++i)
      scope.names[name_in(targets[i])] = {.value = values[i], .region = scope.region};
  }

  static const std::string& name_in(const Syntax& target) {
    if (!target.is(Kind::Name)) throw target.error("expected a name");
    return target.text;
  }

  /// Small buffers lie on the stack, where they may become registers. The others are set aside ahead of time.
  void allocate(const Syntax& target, const Syntax& call) {
    require_one_iteration(call);
    const auto arguments = arguments_of(call, {"shape", "dtype", "align", "offset_factor", "scope"}, 1);
    const Expr pointer = loop::variable(name_in(target), DType::Handle);
    const Binding binding = read_buffer(pointer, *arguments[0], arguments[1], /*declares_sizes=*/false);
    const Array& array = *binding.array;
    // As a float, it cannot wrap around.
    Expr bytes = loop::constant(DType::F64, bytes_of(array.dtype));
    for (const Expr& size : array.shape) {
      for (const Expr& variable : loop::variables_in(size)) {
        const auto is_it = [&](const Expr& given) {
          return loop::same(given, variable) && given.dtype() != DType::Handle;
        };
        if (std::ranges::none_of(kernel_.function.parameters, is_it))
          throw arguments[0]->error("a buffer's shape may depend only on the kernel's sizes and scalar parameters");
      }
      bytes = bytes * cast(DType::F64, loop::max(size, 0));
    }
    const Expr whole_bytes = cast(DType::I64, loop::min(bytes, 2 * max_tensor_bytes));
    if (whole_bytes.integer() && stack_bytes_ + *whole_bytes.integer() <= max_stack_bytes) {
      stack_bytes_ += *whole_bytes.integer();
      code.append(loop::Allocate{pointer, *whole_bytes.integer()});
    } else if (scope.is_parallel) {
      for (const Expr& size : array.shape) check(size >= 0, call.position, "a buffer cannot have the size {}", {size});
      privates_.push_back({pointer, whole_bytes});
    } else {
      kernel_.temporaries.push_back(array);
      kernel_.function.parameters.push_back(pointer);
    }
    scope.names[target.text] = binding;
  }

  // Packed functions.

  void call_packed(const Syntax& call, int64_t result_count) {
    require_one_iteration(call);
    if (scope.is_parallel) throw call.error("T.call_packed cannot be used in a parallel loop");
    if (call.children.size() < 2 || !resolved(call[1]).is(Kind::String))
      throw call.error("expected the name of a function");
    for (const Syntax& argument : Statements(call.children).subspan(2)) {
      if (const Binding* buffer = find_buffer(argument)) {
        std::vector<Expr> words = {buffer->value, static_cast<int64_t>(buffer->array->dtype)};
        words.insert(words.end(), buffer->array->shape.begin(), buffer->array->shape.end());
        code.call_service("pass_tensor", std::move(words));
        continue;
      }
      const Expr value = read(argument);
      if (value.lanes() > 1) throw argument.error("a vector cannot be passed to a packed function");
      const Expr word =
          is_float(value.dtype()) ? bitcast(DType::I64, cast(DType::F64, value)) : cast(DType::I64, value);
      code.call_service("pass_number", {static_cast<int64_t>(value.dtype()), word});
    }
    const std::string& name = resolved(call[1]).text;
    const int64_t function = std::ranges::find(functions_, name) - functions_.begin();
    if (function == std::ssize(functions_)) functions_.push_back(name);
    code.call_service("call", {function, result_count});
  }

  void assign_packed(const Syntax& target, const Syntax& call, Statements rest) {
    call_packed(call, 1);
    const Binding* buffer = target.is(Kind::Subscript) ? find_buffer(target[0]) : nullptr;
    if (buffer != nullptr && target.children.size() == 2 && target[1].is_name("..."))
      return copy_result(target, *buffer);
    DType dtype = buffer != nullptr ? buffer->array->dtype : DType::I32;
    if (const Syntax* type = annotation_of(target)) dtype = read_type(*type).dtype;
    if (target.is(Kind::Name) && scope.names.contains(target.text)) dtype = read(target).dtype();
    const Expr word = code.call_service("take_number", {static_cast<int64_t>(dtype)});
    assign(target, cast(dtype, is_float(dtype) ? bitcast(DType::F64, word) : word), rest);
  }

  void copy_result(const Syntax& target, const Binding& buffer) {
    mark_written(target, buffer.value);
    const auto& [dtype, shape] = *buffer.array;
    const loop::Buffer view = code.stack_buffer("view", DType::I64, std::ssize(shape) + 1);
    code.call_service("view_result", {0, static_cast<int64_t>(dtype), std::ssize(shape), view.pointer});
    Expr bytes = Scalar::of_integer(DType::I64, bytes_of(dtype));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      check(view[axis + 1] == shape[axis], target.position,
            fmt::format("the result has size {{}} on axis {}, not {{}}", axis), {view[axis + 1], shape[axis]});
      bytes = bytes * shape[axis];
    }
    code.call_service("copy", {buffer.value, view[0], bytes});
  }

  // Loops.

  void read_for(const Syntax& target, const Syntax& call, Statements body) {
    const std::string kind = call.is(Kind::Call) && call[0].is_name("range") ? "serial" : script.callee(call);
    if (kind == "grid") {
      if (call.children.size() != items_of(target).size() + 1)
        throw call.error("expected one extent for each loop variable");
      if (call.children.size() > max_rank) throw call.error("a grid has fewer than {} axes", max_rank);
      std::vector<Expr> extents;
      for (const Syntax& extent : Statements(call.children).subspan(1))
        extents.push_back(named("extent", read_index(extent)));
      return code.grid(extents, [&](const std::vector<Expr>& indices) {
        scoped([&] {
          for (size_t i = 0; i < indices.size(); ++i) bind_loop(items_of(target)[i], indices[i], 0);
          read_block(body);
        });
      });
    }
    if (!is_one_of(kind, {"serial", "parallel", "vectorized", "unroll"})) {
      throw call.error("expected range, T.serial, T.grid, T.parallel, T.vectorized or T.unroll");
    }
    const Range range = read_range(call);
    const auto iteration = [&](const Expr& trip) {
      step(call);
      scoped([&] {
        bind_loop(target, range.first + trip * range.step, range.first);
        read_block(body);
      });
    };
    if (kind == "unroll" && range.count.integer()) {
      for (int64_t trip = 0; trip < *range.count.integer(); ++trip) iteration(Scalar::of_integer(DType::I64, trip));
    } else if (kind == "parallel" && scope.region == 0) {
      write_parallel(name_in(target), range.count, iteration);
    } else if (kind != "vectorized" || scope.lanes > 1 || !write_vectorized(name_in(target), range.count, iteration)) {
      code.repeat(name_in(target), range.count, iteration);
    }
  }

  void bind_loop(const Syntax& target, const Expr& value, const Expr& first) {
    scope.names[name_in(target)] = {.value = value, .first = first, .region = scope.region};
  }

  void write_parallel(const std::string& name, const Expr& count, loop::Builder::LoopBody iteration) {
    code.parallel(name, count, [&](const Expr& trip) {
      loop::Block body = code.capture([&] {
        scoped([&] {
          scope.is_parallel = true;
          ++scope.region;
          iteration(trip);
        });
      });
      place_privates();
      for (loop::Stmt& stmt : body) code.append(std::move(stmt));
    });
  }

  /// A thread has one piece of scratch memory, so its buffers share it.
  void place_privates() {
    if (privates_.empty()) return;
    constexpr auto line = static_cast<int64_t>(buffer_alignment);
    std::vector<Expr> offsets = {Scalar::of_integer(DType::I64, 0)};
    for (const Private& buffer : privates_)
      offsets.push_back(code.let("offset", offsets.back() + loop::ceil_div(buffer.bytes, line) * line));
    const loop::Buffer scratch{code.call_service("scratch", {offsets.back()}, DType::Handle), DType::U8};
    for (size_t i = 0; i < privates_.size(); ++i)
      code.append(loop::Let{privates_[i].pointer, scratch.advanced(offsets[i]).pointer});
    privates_.clear();
  }

  /// Reads the body with a ramp for the loop variable. Returns false, having written nothing, if it has no such
  /// reading.
  bool write_vectorized(const std::string& name, const Expr& count, loop::Builder::LoopBody iteration) {
    const bool is_whole = count.integer() && *count.integer() <= max_whole_lanes;
    if (is_whole && *count.integer() < 2) return false;
    const int lanes = is_whole ? static_cast<int>(*count.integer()) : strip_lanes;
    const Expr strips = loop::floor_div(loop::max(count, 0), lanes);
    const Scope outer = scope;
    const Expr was_first = is_first_;
    loop::Builder before = std::exchange(code, {});
    std::optional<loop::Block> vectors;
    try {
      scope.lanes = lanes;
      ++scope.region;
      code.repeat(name, strips, [&](const Expr& strip) { iteration(loop::ramp(strip * lanes, 1, lanes)); });
      vectors = code.finish();
    } catch (const PlacedError&) {  // NOLINT(bugprone-empty-catch): a real mistake shows again in the serial loop.
    }
    scope = outer;
    is_first_ = was_first;
    code = std::move(before);
    if (!vectors) return false;
    for (loop::Stmt& stmt : *vectors) code.append(std::move(stmt));
    code.range(name, strips * lanes, count, 1, iteration);
    return true;
  }

  const std::map<std::string, Expr>& known_;
  std::vector<std::string>& functions_;
  Kernel kernel_;
  std::set<uint64_t> inputs_;  ///< The ids of the buffers that an operator may only read.
  Expr is_first_;              ///< In a block: whether all its reduction axes are at their start.
  std::vector<Private> privates_;
  int64_t stack_bytes_ = 0;
};

}  // namespace

Kernel read_signature(const Script& script, const Definition& definition) {
  std::vector<std::string> functions;
  return KernelReader(script, definition, {}, functions).run(/*reads_body=*/false);
}

Kernel read_kernel(const Script& script, const Definition& definition, const std::map<std::string, Expr>& known,
                   std::vector<std::string>& functions) {
  return KernelReader(script, definition, known, functions).run(/*reads_body=*/true);
}

}  // namespace ferrule::script
