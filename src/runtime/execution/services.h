#pragma once

#include <span>

#include "base/error.h"
#include "runtime/abi.h"

namespace ferrule::runtime {

/// The runtime's side of abi.h. Each function takes its Context to be a ThreadContext.
abi::Context runtime_functions();

/// The error that generated code reports. Each "{}" in the message stands for the next value.
Error failed_check(abi::Status kind, std::string message, std::span<const int64_t> values);

}  // namespace ferrule::runtime
