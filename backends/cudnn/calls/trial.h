#pragma once

#include "calls/call.h"

struct CUstream_st;

namespace ferrule::cudnn {

enum class Trial : uint8_t { Passed, LostNan };

/// Runs a call on operands that are all NaN, and waits for it. So a kernel that cannot be launched refuses now,
/// whatever the library sets up on first use is set up outside a capture, and it shows whether a ReLU keeps NaN, which
/// neither library promises. A convolution also runs on zeros, into buffers of NaN, and is refused if that shows.
Trial try_out(const Call& call, const Layer& layer);

/// Ways to make a layer's call, the best first.
using Candidates = std::vector<std::function<Call()>>;

/// The first that can be made and passes its trial. Refuses with the last failure, or with `if_none`.
Call first_to_pass(const Candidates& candidates, const Layer& layer, const std::string& if_none);

/// A stream that no run uses.
CUstream_st* trial_stream();

}  // namespace ferrule::cudnn
