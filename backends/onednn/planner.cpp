#include "planner.h"

#include <algorithm>

namespace ferrule::onednn {

using Kind = Buffer::Kind;

Layout plain(Dims shape) {
  if (shape.empty()) shape = {1};
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return {shape, dnnl::memory::data_type::f32, strides};
}

Layout any_layout(const Dims& shape) { return {shape, dnnl::memory::data_type::f32, dnnl::memory::format_tag::any}; }

dnnl::primitive_attr attributes(const dnnl::post_ops& post_ops) {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_post_ops(post_ops);
  return result;
}

Planner::Planner(const Network& network)
    : network_(network), views_(network.tensors.size()), last_reader_(network.tensors.size()) {
  for (size_t index = 0; index < network.steps.size(); ++index) {
    const Step& step = network.steps[index];
    for (const Id input : step.inputs) last_reader_[input] = index;
    if (step.residual) last_reader_[*step.residual] = index;
  }
  for (const Id output : network.outputs) last_reader_[output] = network.steps.size();

  for (size_t position = 0; position < network.inputs.size(); ++position) {
    const Id input = network.inputs[position];
    define(input, add_buffer({.kind = Kind::Input, .position = position}, plain(shape(input))));
  }
  for (Id id = 0; id < network.tensors.size(); ++id) {
    const auto& elements = network.tensors[id].constant;
    if (elements) define(id, add_buffer({.kind = Kind::Constant, .constant = elements}, plain(shape(id))));
  }
}

View Planner::add_buffer(Buffer buffer, const Layout& layout) {
  buffer.bytes = layout.get_size();
  plan_.buffers.push_back(std::move(buffer));
  needed_until_.push_back(0);
  return {plan_.buffers.size() - 1, layout};
}

View Planner::allocate(const Layout& layout) { return add_buffer({}, layout); }

void Planner::define(Id tensor, const View& where) {
  views_[tensor].push_back(where);
  needed_until_[where.buffer] = std::max(needed_until_[where.buffer], last_reader_[tensor]);
}

View Planner::view(Id tensor, const Layout& layout) {
  const auto found = std::ranges::find(views_[tensor], layout, &View::layout);
  if (found != views_[tensor].end()) return {found->buffer, layout};
  define(tensor, reordered(view(tensor), layout));
  return views_[tensor].back();
}

View Planner::writable(Id tensor, const Layout& layout, const Step& step) {
  const View found = view(tensor, layout);
  const auto lies_there = [&](Id input) { return std::ranges::count(views_[input], found.buffer, &View::buffer) > 0; };
  const bool is_free = plan_.buffers[found.buffer].kind == Kind::Scratch &&
                       needed_until_[found.buffer] == static_cast<size_t>(&step - network_.steps.data()) &&
                       std::ranges::none_of(step.inputs, lies_there);
  return is_free ? found : copy(found, layout);
}

View Planner::reordered(const View& from, const Layout& layout) {
  return plan_.buffers[from.buffer].kind == Kind::Constant ? reorder_constant(from, layout) : copy(from, layout);
}

View Planner::copy(const View& from, const Layout& layout) {
  const View to = allocate(layout);
  call(dnnl::reorder::primitive_desc(cpu(), from.layout, cpu(), layout, attributes()),
       {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  return to;
}

View Planner::reorder_constant(const View& from, const Layout& layout) {
  dnnl::memory source(from.layout, cpu(), const_cast<void*>(plan_.buffers[from.buffer].constant.get()));
  const auto packed = std::make_shared<dnnl::memory>(layout, cpu());
  dnnl::stream stream(cpu());
  dnnl::reorder(source, *packed).execute(stream, source, *packed);
  stream.wait();
  return add_buffer({.kind = Kind::Constant, .constant = {packed, packed->get_data_handle()}}, layout);
}

void Planner::call(const dnnl::primitive_desc_base& description, std::vector<std::pair<int, View>> arguments) {
  const Layout scratchpad = description.scratchpad_desc();
  if (scratchpad.get_size() > 0) arguments.emplace_back(DNNL_ARG_SCRATCHPAD, allocate(scratchpad));
  plan_.calls.push_back({dnnl::primitive(description.get()), std::move(arguments)});
}

Plan Planner::finish() && {
  // Where it can, the primitive that makes an output writes straight to the caller's memory.
  for (size_t position = 0; position < network_.outputs.size(); ++position) {
    const Id output = network_.outputs[position];
    View where = view(output, plain(shape(output)));
    if (plan_.buffers[where.buffer].kind != Kind::Scratch) where = copy(where, where.layout);
    plan_.buffers[where.buffer].kind = Kind::Output;
    plan_.buffers[where.buffer].position = position;
  }

  std::vector<bool> is_read(plan_.buffers.size());
  for (const Call& call : plan_.calls) {
    for (const auto& [role, where] : call.arguments) is_read[where.buffer] = true;
  }
  for (size_t buffer = 0; buffer < plan_.buffers.size(); ++buffer) {
    if (!is_read[buffer]) plan_.buffers[buffer].constant.reset();
  }
  place_scratch_buffers(plan_);
  return std::move(plan_);
}

}  // namespace ferrule::onednn
