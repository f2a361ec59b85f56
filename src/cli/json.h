#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace ferrule::cli {

using Json = nlohmann::ordered_json;

/// Names come from the model, so they may not be UTF-8, or may hold a terminal's control codes beyond ASCII.
inline std::string json_text(const Json& json) { return json.dump(2, ' ', true, Json::error_handler_t::replace); }

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

inline void print_json(const Json& json) { fmt::print("{}\n", json_text(json)); }

}  // namespace ferrule::cli
