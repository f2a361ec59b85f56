#pragma once

#include <map>
#include <string>

namespace ferrule::aten {

/// For a graph in the export schema's JSON, whose inputs are all the user's: the nodes that cannot be converted, each
/// with the reason. It is found by converting them, so it cannot differ from an import.
std::map<std::string, std::string> refusals_in(std::string_view json);

}  // namespace ferrule::aten
