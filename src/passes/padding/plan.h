#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "passes/padding/layout.h"
#include "passes/passes.h"

namespace ferrule::passes {

/// A node that stays padded and reads a packed value, but needs only tokens that can be told before any is computed.
struct PartialReader {
  enum class Kind : uint8_t {
    Slice,      ///< It needs a few positions of every row.
    Gather,     ///< Those at its indices.
    Attention,  ///< The keys and values that its mask does not hide.
    NonZero,    ///< Those where `mask` is not 0, as a pooling's weights or a select's condition are.
    Zero,       ///< Those where `mask` is 0.
  };
  Kind kind;
  const Node* node = nullptr;
  TokenLayout layout;  ///< Of `mask`, or else of the packed value.
  Value mask;
};

/// Which values of a program are computed for the kept tokens alone.
///
/// Forwards from a masked self-attention, every node that treats each token on its own gives a value by token, and so
/// does the next such attention. Then, backwards, each other reader of such a value must need only known tokens. What
/// only packed nodes read is packed too, which reaches back to the embeddings.
struct PaddingPlan {
  Dim rows;
  Dim length;
  /// The nodes that are run on packed tokens, with the layouts of their results.
  std::unordered_map<const Node*, TokenLayout> packed;
  /// Those whose result is also read in its padded shape, with zeros for the tokens that were left out.
  std::unordered_set<const Node*> unpacked;
  std::vector<const Node*> attentions;
  std::vector<PartialReader> readers;
  /// The floats that packed nodes read and that are computed from the inputs. Unlike embeddings, these may be of any
  /// size.
  std::vector<std::pair<Value, TokenLayout>> features;

  // Only for Padding::Skip.
  std::unordered_set<const Node*> ranges;  ///< The least or greatest of all of a packed value.
  std::map<std::string, TokenLayout> zeroed_outputs;
};

inline constexpr std::string_view no_padding_mask = "no self-attention has a mask that comes from the inputs";

/// The plan for the first masked self-attention of a program of primitives and for those after it, or why there is
/// none.
std::variant<PaddingPlan, std::string> plan_padding(const Program& program, Padding padding);

}  // namespace ferrule::passes
