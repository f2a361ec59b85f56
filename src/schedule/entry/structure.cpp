// The code of the operators that run no generated kernel: control flow, calls, and those that bind symbols.

#include <algorithm>

#include "loop/gpu.h"
#include "loop/printer.h"
#include "loop/simplify.h"
#include "ops/control_flow.h"
#include "ops/engine_call.h"
#include "ops/library.h"
#include "ops/random.h"
#include "ops/require.h"
#include "ops/script_call.h"
#include "ops/sources.h"
#include "ops/state.h"
#include "schedule/cuda/generators.h"
#include "schedule/entry/entry.h"
#include "schedule/kernel/kernel.h"

namespace ferrule {

using loop::Expr;

/// What a loop keeps from one trip to the next.
struct EntryWriter::LoopState {
  Frame::Cell trip;
  Frame::Cell goes_on;
  size_t carried_count = 0;
  // For each result of the loop.
  std::vector<Place> places;
  std::vector<Cells> sizes;
};

void EntryWriter::write_structural(const Node& node) {
  if (node.op.as<ops::If>() != nullptr) return write_if(node);
  if (node.op.as<ops::Loop>() != nullptr) return write_loop(node);
  if (node.op.as<ops::LibraryCall>() != nullptr) return write_library_call(node);
  if (node.op.as<ops::EngineCall>() != nullptr) return write_engine_call(node);
  if (node.op.as<ops::ScriptCall>() != nullptr) return write_script_call(node);
  if (node.op.as<ops::AppendInPlace>() != nullptr) return write_append(node);
  if (node.op.as<ops::ReplaceInPlace>() != nullptr) return write_replace(node);
  if (node.op.as<ops::Fail>() != nullptr) return write_failure(node);
  if (const auto* draw = node.op.as<ops::Draw>()) {
    bind(draw->symbol, code_.call_service("draw", {draw->is_repeatable ? int64_t{1} : int64_t{0}}), node.origin);
  } else if (const auto* read = node.op.as<ops::ReadSizes>()) {
    const loop::Buffer sizes{storage_.address(node.inputs.front(), Side::Host), DType::I64};
    for (int64_t i = 0; i < std::ssize(read->symbols); ++i) bind(read->symbols[i], sizes[i], node.origin);
  } else if (node.op.as<ops::Constant>() == nullptr && node.op.as<ops::Check>() == nullptr) {
    throw internal_error("{} cannot be scheduled", node.op.name());
  }
}

void EntryWriter::write_if(const Node& node) {
  std::vector<Place> places;
  std::vector<Cells> sizes;
  for (const Value output : node.outputs) {
    places.push_back(storage_.place(output, placement_.side_of(output)));
    sizes.push_back(frame_.new_size_cells(output.rank()));
  }
  // There is nothing to pass on or check where both branches are known to give the result's shape.
  const auto is_settled = [&](size_t i) {
    const auto agrees = [&](const Region& region) { return same(region.results[i].shape(), node.outputs[i].shape()); };
    return node.bound_symbols.empty() && std::ranges::all_of(node.regions, agrees);
  };
  const auto write_branch = [&](const Region& region) {
    storage_.conditionally([&] {
      write_region(region, places, [&](size_t i) {
        storage_.move_to(places[i], region.results[i]);
        if (!is_settled(i)) store_sizes(sizes[i], region.results[i].shape());
      });
    });
  };
  const loop::Buffer condition{storage_.address(node.inputs.front(), Side::Host), DType::Bool};
  code_.when(condition[0], [&] { write_branch(node.regions[0]); }, [&] { write_branch(node.regions[1]); });
  frame_.in_parts(sizes.size(), [&](size_t i) {
    if (!is_settled(i)) settle_sizes(node.outputs[i].shape(), sizes[i], node.origin);
  });
}

void EntryWriter::write_loop(const Node& node) {
  LoopState state{frame_.new_cell(DType::I64), frame_.new_cell(DType::Bool), node.inputs.size() - 1};
  frame_.store(state.trip, int64_t{0});
  frame_.store(state.goes_on, loop::Buffer{storage_.address(node.inputs.front(), Side::Host), DType::Bool}[0]);
  frame_.in_parts(node.outputs.size(), [&](size_t i) {
    const Value output = node.outputs[i];
    const Place place = state.places.emplace_back(storage_.acquire(output.type(), placement_.side_of(output)));
    const Cells& sizes = state.sizes.emplace_back(frame_.new_size_cells(output.rank()));
    storage_.set_place(output, place);
    if (i < state.carried_count) {
      storage_.move_to(place, node.inputs[i + 1]);
      store_sizes(sizes, node.inputs[i + 1].shape());
      return;
    }
    // A stack starts empty, with 0 for each size that only a trip can tell.
    TensorType empty = output.type();
    for (Dim& size : empty.shape) {
      if (size.operation() == loop::Operation::Variable && !frame_.is_bound(size)) size = int64_t{0};
    }
    empty.shape.front() = int64_t{0};
    storage_.reserve(place, empty);
    store_sizes(sizes, empty.shape);
  });

  const Expr limit = frame_.evaluate(node.op.as<ops::Loop>()->limit);
  code_.repeat_while(state.goes_on.value() && state.trip.value() < limit, [&] {
    code_.call_service("check_for_stop", {});  // A trip may have no step.
    storage_.conditionally([&] { write_trip(node, state); });
    frame_.store(state.trip, state.trip.value() + 1);
  });
  frame_.in_parts(node.outputs.size(),
                  [&](size_t i) { settle_sizes(node.outputs[i].shape(), state.sizes[i], node.origin); });
}

void EntryWriter::write_trip(const Node& node, LoopState& state) {
  const Region& body = node.regions.front();
  storage_.set_address(body.arguments.front(), state.trip.address());
  frame_.in_parts(state.carried_count, [&](size_t i) {
    storage_.set_place(body.arguments[i + 1], state.places[i]);
    settle_sizes(body.arguments[i + 1].shape(), state.sizes[i], node.origin);
  });

  const auto stack = [&](size_t i) {
    const Value item = body.results[i + 1];
    const Cells item_sizes(state.sizes[i].begin() + 1, state.sizes[i].end());
    for (int64_t axis = 0; axis < item.rank(); ++axis) {
      if (item.dim(axis).integer()) continue;
      const std::vector<Expr> sizes = {item_sizes[axis].value(), frame_.evaluate(item.dim(axis))};
      check(state.trip.value() == 0 || sizes[0] == sizes[1], node.origin,
            "the values that are stacked differ in size from one trip to the next: {} and {}", sizes);
    }
    store_sizes(item_sizes, item.shape());
    frame_.store(state.sizes[i].front(), state.trip.value() + 1);
    storage_.append(state.places[i], state.trip.value(), item);
  };
  // A result may lie where another argument does, so every result is read before any argument is overwritten.
  const auto carry = [&] {
    const std::span carried_places = std::span(state.places).first(state.carried_count);
    std::vector<std::optional<Place>> waiting(state.carried_count);
    frame_.in_parts(state.carried_count, [&](size_t i) {
      const Value next = body.results[i + 1];
      const std::optional<Place> place = storage_.place_of(next);
      if (!place || *place == state.places[i] || std::ranges::count(carried_places, *place) == 0) return;
      storage_.move_to(waiting[i].emplace(storage_.acquire(next.type(), state.places[i].side)), next);
    });
    frame_.in_parts(state.carried_count, [&](size_t i) {
      const Value next = body.results[i + 1];
      store_sizes(state.sizes[i], next.shape());
      if (!waiting[i]) return storage_.move_to(state.places[i], next);
      storage_.copy_in(state.places[i], next.type(), storage_.address(*waiting[i]), waiting[i]->side);
      storage_.release(*waiting[i]);
    });
  };
  write_region(body, {}, [&](size_t result) {
    if (result == 0) {
      frame_.store(state.goes_on, loop::Buffer{storage_.address(body.results.front(), Side::Host), DType::Bool}[0]);
    } else if (result > state.carried_count) {
      stack(result - 1);
    }
    if (result + 1 == body.results.size()) carry();
  });
}

void EntryWriter::write_library_call(const Node& node) {
  const auto& call = *node.op.as<ops::LibraryCall>();
  const int64_t function = std::ranges::find(functions_, call.function) - functions_.begin();
  if (function == std::ssize(functions_)) functions_.push_back(call.function);

  enter_step({.kind = call.function, .origin = node.origin, .root = &node});
  frame_.in_parts(node.inputs.size(), [&](size_t i) {
    code_.call_service("pass_tensor",
                       frame_.with_type({storage_.address(node.inputs[i], Side::Host)}, node.inputs[i].type()));
  });
  std::vector<Expr> arguments = {function, std::ssize(node.outputs)};
  for (const Dim& integer : call.integers) arguments.push_back(frame_.evaluate(integer));
  code_.call_service("call", std::move(arguments));

  frame_.in_parts(node.outputs.size(), [&](size_t i) {
    const Value output = node.outputs[i];
    const Frame::Cell source = frame_.new_cell(DType::Handle);
    const Cells sizes = frame_.new_size_cells(output.rank());
    const auto dtype = static_cast<int64_t>(output.dtype());
    code_.call_service("view_result", {static_cast<int64_t>(i), dtype, output.rank(), source.address()});
    settle_sizes(output.shape(), sizes, node.origin);
    storage_.copy_in(storage_.place(output, Side::Host), output.type(), source.value(), Side::Host);
  });
}

void EntryWriter::write_script_call(const Node& node) {
  const auto& call = *node.op.as<ops::ScriptCall>();
  const script::Script script(call.file, call.source);
  const script::Definition& definition = script.find(call.function);
  // What is known of the sizes and attributes is compiled in.
  const script::Lists lists = ops::ScriptCall::lists(script, definition, node.inputs);
  std::map<std::string, Expr> known;
  for (const auto& [variable, value] : call.bind(script::read_signature(script, definition, lists), node.inputs)) {
    if (value.constant()) known[variable->name] = value;
  }
  script::Kernel kernel =
      script::read_kernel(script, definition, known, functions_, has_gpu(target_) && options_.optimise, lists);
  const Side side = loop::has_launch(kernel.function.body) ? Side::Device : Side::Host;
  if (side == Side::Host) {
    add_stop_checks(kernel.function);
  } else if (const std::optional<std::string> obstacle = cuda::obstacle_in(kernel.function)) {
    throw unsupported_error("the kernel {} cannot run on a GPU: {}", call.function, *obstacle)
        .with_help("without T.thread_binding it runs on the host");
  }
  const loop::Substitution given = call.bind(kernel, node.inputs);
  const std::string name = add_kernel(kernel.function);

  const char* kind = has_gpu(target_) && side == Side::Host ? "script on host" : "script";
  enter_step({.kind = kind, .origin = node.origin, .root = &node, .kernel = name});
  std::vector<Expr> addresses;
  for (const Value input : node.inputs) addresses.push_back(storage_.address(input, side));
  for (const Value output : node.outputs) {
    storage_.reserve(storage_.place(output, side), output.type());
    addresses.push_back(storage_.address(output, side));
  }
  std::vector<Place> temporaries;
  for (const script::Array& array : kernel.temporaries) {
    TensorType type{array.dtype};
    for (const Expr& size : array.shape) type.shape.push_back(loop::simplify(loop::substitute(size, given)));
    storage_.reserve(temporaries.emplace_back(storage_.acquire(type, side)), type);
    addresses.push_back(storage_.address(temporaries.back()));
  }
  std::vector<Expr> arguments;
  auto address = addresses.begin();
  for (const Expr& parameter : kernel.function.parameters) {
    const Expr value = parameter.dtype() == DType::Handle ? *address++ : loop::substitute(parameter, given);
    arguments.push_back(value.dtype() == DType::Handle || value.constant() ? value : frame_.evaluate(value));
  }
  code_.call(name, std::move(arguments));
  for (const Place& temporary : temporaries) storage_.release(temporary);
}

void EntryWriter::write_failure(const Node& node) {
  check(false, node.origin, as_message_text(node.op.as<ops::Fail>()->message), {});
  for (const Value output : node.outputs) storage_.place(output, placement_.side_of(output));
}

void EntryWriter::store_sizes(const Cells& cells, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) frame_.store(cells[axis], frame_.evaluate(shape[axis]));
}

void EntryWriter::settle_sizes(const Shape& shape, const Cells& cells, const Origin& origin) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& size = shape[axis];
    if (size.operation() == loop::Operation::Variable && !frame_.is_bound(size)) {
      bind(size, cells[axis].value(), origin);
    } else {
      const std::vector<Expr> sizes = {cells[axis].value(), frame_.evaluate(size)};
      check(sizes[0] == sizes[1], origin, fmt::format("a value has size {{}} on axis {}, not {{}}", axis), sizes);
    }
  }
}

}  // namespace ferrule
