#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace ferrule::cli {

using Json = nlohmann::ordered_json;

/// Names come from the model, so they may not be UTF-8.
inline std::string json_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

inline void print_json(const Json& json) { fmt::print("{}\n", json_text(json)); }

}  // namespace ferrule::cli
