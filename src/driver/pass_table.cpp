#include "driver/pass_table.h"

#include <algorithm>
#include <chrono>

#include "base/lists.h"
#include "base/near_matches.h"
#include "driver/builtins.h"
#include "driver/offload.h"
#include "driver/pipeline.h"
#include "driver/precision.h"
#include "graph/rewrite.h"
#include "graph/verify.h"
#include "passes/passes.h"
#include "plugin_api/plugins.h"
#include "precision/layers.h"
#include "precision/tf32.h"

namespace ferrule::driver {
namespace {

using Names = std::vector<std::string>;
using plugin_api::pass_prefix;

template <auto pass>
Program call(const Program& program, const PassContext& context) {
  if constexpr (std::invocable<decltype(pass), const Program&>) {
    return pass(program);
  } else {
    return pass(program, context.target);
  }
}

Program remove_dead_code(const Program& program) { return rewrite(program, {}); }
Program fold_constants(const Program& program) { return passes::fold_constants(program, evaluate); }

Program fold_batch_norm(const Program& program, const PassContext& context) {
  const bridges::KeepNative* kept = context.offloading ? &context.offloading->keep_native(program) : nullptr;
  return passes::fold_batch_norm(program, [&](const Node& node) { return kept != nullptr && kept->holds(node); });
}

Program offload_groups(const Program& program, const PassContext& context) {
  return context.offloading->offload(program);
}

Program lower_precision(const Program& program, const PassContext& context) {
  const Options& options = context.options;
  if (options.precision == Precision::Float32) return program;
  if (options.choice) return precision::apply_choices(program, options.choice->layers, context.target);
  require_known(options.keep_float32, program.info());
  if (options.is_reference()) return program;
  if (has_tf32(context.target)) return precision::allow_tf32(program, options.keep_float32);
  return precision::apply_bfloat16(program, options.keep_float32, context.target,
                                   !is_listed(options.disable_passes, winograd_name));
}

Program skip_padding(const Program& program, const PassContext& context) {
  const auto padding = context.options.padding == "skip" ? passes::Padding::Skip : passes::Padding::Auto;
  // Only the zeros that "skip" asks for are part of the program's meaning.
  if (context.options.is_reference() && padding != passes::Padding::Skip) return program;
  passes::PaddingOutcome unread;
  return passes::skip_padding(program, context.target, padding, context.padding != nullptr ? *context.padding : unread);
}

enum class When : uint8_t {
  ByDefault,   ///< Unless `passes` or `disable_passes` leave it out.
  AlsoPlain,   ///< The same, and in the reference pipeline too, as it gives a program its meaning.
  IfNamed,     ///< Only if `passes` names it.
  IfLaterToo,  ///< If it is chosen for the phase of primitives.
  Always,      ///< Whenever its phase runs. No option names it.
};

struct Row {
  std::string_view name;
  Phase phase;
  When when;
  decltype(Pass::run) run;
  /// Such a pass is called directly, since a packed function is given only the target.
  bool reads_options = false;
};

// clang-format off
constexpr auto pass_table = [] {
  using enum Phase;
  using enum When;
  using namespace passes;
  return std::to_array<Row>({
    // First, as half the nodes of an exported model may be this.
    {"fold-shape-arithmetic",       Composites, ByDefault,  call<fold_shape_arithmetic>},
    {"raise-softmax",               Composites, ByDefault,  call<raise_softmax>},
    // Before the next, which takes the quantised weights that are left.
    {"use-integer-products",        Composites, ByDefault,  call<use_integer_products>},
    {"pack-quantized-weights",      Composites, ByDefault,  call<pack_quantized_weights>},
    {"carry-float32",               Composites, AlsoPlain,  call<carry_float32>},
    // While a softmax is still one node.
    {"compute-half-in-float32",     Composites, AlsoPlain,  call<compute_half_in_float32>},
    {"fuse-recurrent",              Composites, ByDefault,  call<fuse_recurrent>},
    {"remove-dead-code",            Composites, IfNamed,    call<remove_dead_code>},

    // These also work on composites, and spare a backend from work on constants.
    {"remove-identities",           Offload,    IfLaterToo, call<remove_identities>},
    {"collapse-casts",              Offload,    IfLaterToo, call<collapse_casts>},
    {"simplify-algebra",            Offload,    IfLaterToo, call<simplify_algebra>},
    {"fold-constants",              Offload,    IfLaterToo, call<driver::fold_constants>},
    {"merge-common-subexpressions", Offload,    IfLaterToo, call<merge_common_subexpressions>},
    {"fold-batch-norm",             Offload,    Always,     driver::fold_batch_norm},
    {"offload",                     Offload,    Always,     offload_groups},

    {"fuse-attention",              Native,     ByDefault,  call<fuse_attention>},
    {"sample-planes",               Native,     ByDefault,  call<sample_planes>},
    {"update-in-place",             Native,     ByDefault,  call<update_in_place>},
    // Last of these, as it leaves primitives where it applies.
    {skip_padding_name,             Native,     AlsoPlain,  driver::skip_padding, true},

    {"decompose",                   Primitives, AlsoPlain,  call<decompose>},
    {"remove-identities",           Primitives, ByDefault,  call<remove_identities>},
    {"collapse-casts",              Primitives, ByDefault,  call<collapse_casts>},
    {"simplify-algebra",            Primitives, ByDefault,  call<simplify_algebra>},
    {"hoist-slices",                Primitives, ByDefault,  call<hoist_slices>},
    // Before folding, which would copy weights that a matmul can read as they lie.
    {"collapse-transposes",         Primitives, ByDefault,  call<collapse_transposes>},
    {"fold-constants",              Primitives, ByDefault,  call<driver::fold_constants>},
    {"simplify-algebra",            Primitives, ByDefault,  call<simplify_algebra>},
    {"fold-padding",                Primitives, ByDefault,  call<fold_padding>},
    {"separate-windows",            Primitives, ByDefault,  call<separate_windows>},
    // Its operands are now constants, with no transpose in between. The new biases are folded below.
    {"fold-affine",                 Primitives, ByDefault,  call<fold_affine>},
    // After the passes that look for convolutions.
    {"keep-channels-first",         Primitives, ByDefault,  call<keep_channels_first>},
    {"widen-convolutions",          Primitives, ByDefault,  call<widen_convolutions>},
    {"convolve-before-upsampling",  Primitives, ByDefault,  call<convolve_before_upsampling>},
    {"fold-constants",              Primitives, ByDefault,  call<driver::fold_constants>},
    {"merge-common-subexpressions", Primitives, ByDefault,  call<merge_common_subexpressions>},
    // Equal inputs are now one value.
    {"merge-projections",           Primitives, ByDefault,  call<merge_projections>},
    // Last, as the passes above look for constant operands.
    {"make-broadcasts-explicit",    Primitives, ByDefault,  call<make_broadcasts_explicit>},

    {"lower-precision",             Arithmetic, Always,     lower_precision},
    {"state-factor-types",          Arithmetic, Always,     call<state_factor_types>},
  });
}();
// clang-format on

Names names_that_run(std::initializer_list<When> whens) {
  Names names;
  for (const Row& row : pass_table) {
    if (std::ranges::count(whens, row.when) > 0) names.emplace_back(row.name);
  }
  return names;
}

Names builtin_pipeline() { return names_that_run({When::ByDefault, When::AlsoPlain}); }

/// With the passes that plugins have placed.
Names default_passes() {
  Names names = builtin_pipeline();
  const int64_t last_with_composites = std::ranges::find(names, "decompose") - names.begin();
  const std::multimap<int64_t, std::string> placed = plugin_api::placed_passes(registry());
  for (auto entry = placed.rbegin(); entry != placed.rend(); ++entry) {
    const auto& [position, name] = *entry;
    // The pass may add composites, which the later ones do not expect.
    if (position > last_with_composites) names.insert(names.begin() + position, "decompose");
    names.insert(names.begin() + position, name);
  }
  return names;
}

ffi::Function pass_named(const std::string& name) {
  if (ffi::Function pass = registry().find(std::string(pass_prefix) + name)) return pass;
  throw input_error("there is no pass named \"{}\"{}", name, did_you_mean(name, registry().names(pass_prefix)))
      .with_help("`ferrule list passes` names them all");
}

/// Through the registry where that can be done, since a plugin may have replaced a built-in pass.
std::function<ffi::Any(const Program&)> bound_to(const Pass& pass, const PassContext& context) {
  const auto row = std::ranges::find(pass_table, pass.name, &Row::name);
  if (const auto run = row != pass_table.end() && row->reads_options ? row->run : pass.run) {
    return [run, &context](const Program& program) { return ffi::pack(run(program, context)); };
  }
  return [packed = pass_named(pass.name), &context](const Program& program) {
    return packed.call(program, program.output_names(), context.target);
  };
}

Names without_disabled(Names names, const Options& options) {
  for (const std::string& name : options.disable_passes) {
    if (std::ranges::count(schedule_part_names, name) > 0) continue;
    pass_named(name);
    std::erase(names, name);
  }
  return names;
}

/// Checks what the later phases and the schedule rely on.
void verify_end_of(Phase phase, const Program& program) {
  if (phase < Phase::Primitives) return;
  for_each_node(program.body(), [](const Node& node) {
    if (node.op.form() != OpForm::Composite) return;
    throw input_error("{} has no kernel of its own", node.op.name()).with_help("keep the pass \"decompose\"");
  });
}

/// Holds a pass, which anyone may have written, to its side of the contract.
Program checked(const std::string& pass, const ffi::Any& returned, const Names& fetch, bool must_verify) try {
  const Program& program = ffi::unpack<Program>(returned);
  if (must_verify) verify_program(program);
  return fetching(program, fetch);
} catch (const Error& error) {
  throw error.at(fmt::format("after the pass \"{}\"", pass));
}

}  // namespace

std::vector<Pass> builtin_passes() {
  std::vector<Pass> passes;
  for (const Row& row : pass_table) {
    if (std::ranges::count(passes, row.name, &Pass::name) == 0)
      passes.push_back({std::string(row.name), row.phase, row.run});
  }
  return passes;
}

Names register_passes(ffi::Registry& registry) {
  const Names unnamed = names_that_run({When::Always});
  for (const Pass& pass : builtin_passes()) {
    if (is_listed(unnamed, pass.name)) continue;
    registry.add(std::string(pass_prefix) + pass.name,
                 [run = pass.run](const Program& program, const Names& fetch, const Target& target) {
                   return run(fetching(program, fetch), {Options(), target});
                 });
  }
  return builtin_pipeline();
}

Names chosen_passes(const Options& options) {
  return without_disabled(options.passes ? *options.passes : default_passes(), options);
}

std::vector<Pass> plan_passes(const Options& options) {
  Names chosen =
      options.is_reference() ? without_disabled(names_that_run({When::AlsoPlain}), options) : chosen_passes(options);
  // Whatever the user chose, the schedule must be given primitives.
  if ((options.passes && !options.is_reference()) || !is_listed(chosen, "decompose")) chosen.emplace_back("decompose");

  std::vector<Pass> passes;
  const auto first_later = std::ranges::find(chosen, "decompose");
  const std::span later(first_later, chosen.end());
  for (const std::string& name : std::span(chosen.begin(), first_later)) {
    const auto row = std::ranges::find(pass_table, name, &Row::name);
    passes.push_back(
        {name, row != pass_table.end() && row->phase == Phase::Native ? Phase::Native : Phase::Composites});
  }
  for (const std::string& name : later) passes.push_back({name, Phase::Primitives});
  for (const Row& row : pass_table) {
    if (row.phase == Phase::Offload && !options.has_backends()) continue;
    if (row.when == When::Always) passes.push_back({std::string(row.name), row.phase, row.run});
    if (row.when == When::IfLaterToo && is_listed(later, row.name))
      passes.push_back({std::string(row.name), row.phase});
  }
  std::ranges::stable_sort(passes, {}, &Pass::phase);
  return passes;
}

Program run_passes(Program program, std::span<const Pass> passes, const PassContext& context, Dump& dump,
                   const Instruments& instruments) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::function<ffi::Any(const Program&)>> bound;
  for (const Pass& pass : passes) bound.push_back(bound_to(pass, context));

  if (dump.is_empty()) dump.write("imported", program);
  if (instruments.verify) verify_program(program);
  program = context.options.fetch ? with_outputs(program, *context.options.fetch) : rewrite(program, {});
  const Names fetch = program.output_names();

  for (size_t i = 0; i < passes.size(); ++i) {
    const Pass& pass = passes[i];
    if (pass.phase == Phase::Offload && context.offloading != nullptr) context.offloading->remember_first(program);
    const Clock::time_point start = Clock::now();
    const ffi::Any returned = bound[i](program);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    program = checked(pass.name, returned, fetch, instruments.verify);
    dump.write(pass.name, program);
    if (instruments.observe) instruments.observe(pass.name, program, elapsed.count());
    if (i + 1 == passes.size() || passes[i + 1].phase != pass.phase) verify_end_of(pass.phase, program);
  }
  return program;
}

Program apply_passes(Program program, std::span<const std::string> names, const Options& options, Dump& dump,
                     const Instruments& instruments) {
  std::vector<Pass> passes;
  for (const std::string& name : names) passes.push_back({name});
  return run_passes(std::move(program), passes, {options, target_named(options.target)}, dump, instruments);
}

}  // namespace ferrule::driver
