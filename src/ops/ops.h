#pragma once

namespace ferrule {
class OpTable;
}

namespace ferrule::ops {

/// Every built-in operator, primitive or composite.
const OpTable& builtin_ops();

}  // namespace ferrule::ops
