#pragma once

#include "runtime/bundle.h"

/// The runtime uses the numbers in a description as indices. These throw a model error unless all are in range.
namespace ferrule::runtime::frl {

void validate(const Signature& signature);
void validate(const Description& description, const Signature& signature);
void validate_device_parts(const Artifact& artifact);
void validate_panels(const Artifact& artifact);

}  // namespace ferrule::runtime::frl
