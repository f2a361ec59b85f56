#pragma once

#include "ffi/registry.h"
#include "graph/builder.h"

/// The parts of a program as plugins hold them. A plugin may keep a handle for as long as it likes, so each knows
/// whether what it points to is still there.
namespace ferrule::plugin_api {

struct PluginImport;

/// Where handles come from: a finished program, which they keep alive, or one call of a rule, converter or importer.
struct Scope {
  std::optional<Program> program;
  GraphBuilder* builder = nullptr;  ///< Null once that call has returned.
  const ProgramInfo* info = nullptr;
  PluginImport* import = nullptr;  ///< Only in the call of an importer.

  void require_open() const;
};

template <typename Part>
struct Handle {
  std::shared_ptr<Scope> scope;
  Part part;

  const Part& get() const {
    scope->require_open();
    return part;
  }
};

// Users see these names in the errors for a wrong argument.
struct NodeHandle : Handle<const Node*> {};
struct ValueHandle : Handle<Value> {};
struct BuilderHandle : Handle<GraphBuilder*> {};
struct SizeHandle {
  Dim size;
};

template <typename T>
bool holds(const ffi::Any& any) {
  return any.type_name() == ffi::opaque_name<T>();
}

/// With none for an absent value.
ffi::Any handles_for(const std::shared_ptr<Scope>& scope, const Values& values);
/// Throws unless the handle belongs to `scope`.
Value value_from(const ffi::Any& any, const std::shared_ptr<Scope>& scope);
/// From an integer or a SizeHandle.
Dim size_from(const ffi::Any& size);
/// Throws an input error, with the near matches, if there is none.
const Op& builtin_op(std::string_view name);

/// Lets `call` add nodes for as long as it runs, and takes what it returns: none, a value, or a list of values.
Values lend_builder(GraphBuilder& graph, const ProgramInfo& info, FunctionRef<ffi::Any(const BuilderHandle&)> call);

void add_walking_functions(ffi::Registry& registry);
void add_building_functions(ffi::Registry& registry);
void add_importer_functions(ffi::Registry& registry);

}  // namespace ferrule::plugin_api
