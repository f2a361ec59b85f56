#pragma once

#include <functional>
#include <string>

/// The library never prints. What a user should know, but that stops nothing, goes to the program's handler.
namespace ferrule {

/// It may be called from any thread. If it throws an Error, the work that gave the warning fails with that.
using WarningHandler = std::function<void(const std::string& message)>;

/// For the whole process, and returns the handler that it replaces. With none, warnings are dropped.
WarningHandler set_warning_handler(WarningHandler handler);

void warn(const std::string& message);

}  // namespace ferrule
