// Thompson's construction, and then the subset construction.

#include "importers/onnx/regex_automaton.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "importers/onnx/regex_parser.h"

namespace ferrule::onnx {
namespace {

constexpr size_t max_regex_states = 4096;
constexpr size_t max_character_ranges = 2048;

void check_state_count(size_t count) {
  if (count > max_regex_states) throw unsupported_error("its patterns need more than {} states", max_regex_states);
}

/// What lies on one side of a position, as far as the assertions care.
enum class Neighbour : uint8_t { None, Word, Other };

bool assertion_holds(Regex::Kind kind, Neighbour before, Neighbour after) {
  const bool is_word_edge = (before == Neighbour::Word) != (after == Neighbour::Word);
  switch (kind) {
    case Regex::Kind::TextStart: return before == Neighbour::None;
    case Regex::Kind::TextEnd: return after == Neighbour::None;
    case Regex::Kind::WordEdge: return is_word_edge;
    case Regex::Kind::NoWordEdge: return !is_word_edge;
    default: return true;
  }
}

/// A nondeterministic automaton. A state reads a character, or else passes on to others without reading.
class Nfa {
 public:
  struct State {
    const Regex* test = nullptr;  ///< A character, an assertion, or null.
    std::vector<int> next;

    bool reads() const { return test != nullptr && test->kind == Regex::Kind::Character; }
  };
  static constexpr int accepting = 0;

  /// Returns the state from which `regex` leads to `next`. The regex must outlive this.
  int add(const Regex& regex, int next) {
    switch (regex.kind) {
      case Regex::Kind::Sequence:
        for (size_t i = regex.parts.size(); i-- > 0;) next = add(regex.parts[i], next);
        return next;
      case Regex::Kind::Choice: {
        State fork;
        for (const Regex& part : regex.parts) fork.next.push_back(add(part, next));
        return add_state(std::move(fork));
      }
      case Regex::Kind::Repeat: return add_repeat(regex, next);
      default: return add_state({&regex, {next}});
    }
  }

  /// The states that read a character or accept, among those that `pending` lead to between two neighbours.
  std::vector<int> closure(std::vector<int> pending, Neighbour before, Neighbour after) const {
    std::vector<bool> is_seen(states_.size());
    std::vector<int> found;
    while (!pending.empty()) {
      const int number = pending.back();
      pending.pop_back();
      if (is_seen[number]) continue;
      is_seen[number] = true;
      const State& state = states_[number];
      if (number == accepting || state.reads()) {
        found.push_back(number);
      } else if (state.test == nullptr || assertion_holds(state.test->kind, before, after)) {
        pending.insert(pending.end(), state.next.begin(), state.next.end());
      }
    }
    return found;
  }

  const std::vector<State>& states() const { return states_; }

 private:
  int add_repeat(const Regex& regex, int after) {
    const Regex& part = regex.parts.front();
    int next = after;
    if (regex.max_count == Regex::unbounded) {
      next = add_state({});
      const int again = add(part, next);
      states_[next].next = {again, after};
    }
    for (int i = regex.min_count; i < regex.max_count; ++i) next = add_state({nullptr, {add(part, next), after}});
    for (int i = 0; i < regex.min_count; ++i) next = add(part, next);
    return next;
  }

  int add_state(State state) {
    states_.push_back(std::move(state));
    check_state_count(states_.size());
    return static_cast<int>(states_.size()) - 1;
  }

  std::vector<State> states_ = {State()};
};

/// The first code point of each range whose members no state tells apart.
std::vector<int32_t> range_starts(const Nfa& nfa) {
  std::set<int32_t> starts;
  for (int32_t ascii = 0; ascii <= 128; ++ascii) starts.insert(ascii);
  for (const Nfa::State& state : nfa.states()) {
    if (!state.reads()) continue;
    for (const auto& [first, last] : state.test->characters) starts.insert({first, last + 1});
  }
  if (starts.size() > max_character_ranges) {
    throw unsupported_error("its patterns tell more than {} ranges of characters apart", max_character_ranges);
  }
  return {starts.begin(), starts.end()};
}

/// Each of its states is a set of the NFA's, with the kind of character that led there.
class Dfa {
 public:
  Dfa(const Nfa& nfa, const std::vector<int32_t>& starts, const std::vector<int>& entries)
      : nfa_(nfa), starts_(starts), first_state_(static_cast<int32_t>(entries.size())) {
    const CharacterSet word = word_characters();
    for (const int32_t first : starts) columns_.push_back(contains(word, first) ? Neighbour::Word : Neighbour::Other);
    columns_.push_back(Neighbour::None);
    for (const int entry : entries) {
      for (const Neighbour before : columns_) table_.push_back(number_of({{entry}, before}));
    }
    for (size_t i = 0; i < states_.size(); ++i) add_row(*states_[i]);  // NOLINT(modernize-loop-convert): it grows.
  }

  const std::vector<int32_t>& table() const { return table_; }

 private:
  using State = std::pair<std::vector<int>, Neighbour>;

  void add_row(const State& state) {
    std::map<Neighbour, std::vector<int>> closures;
    for (const Neighbour after : {Neighbour::None, Neighbour::Word, Neighbour::Other}) {
      closures[after] = nfa_.closure(state.first, state.second, after);
    }
    for (size_t column = 0; column < columns_.size(); ++column) {
      std::vector<int> next;
      int32_t accepts = 0;
      for (const int number : closures[columns_[column]]) {
        const Nfa::State& reader = nfa_.states()[number];
        if (number == Nfa::accepting) {
          accepts = 1;
        } else if (column < starts_.size() && contains(reader.test->characters, starts_[column])) {
          next.push_back(reader.next.front());
        }
      }
      std::ranges::sort(next);
      table_.push_back(2 * number_of({std::move(next), columns_[column]}) + accepts);
    }
  }

  int32_t number_of(State state) {
    if (state.first.empty()) return 0;
    const auto [found, is_new] = numbers_.try_emplace(std::move(state), first_state_ + states_.size());
    if (is_new) states_.push_back(&found->first);
    check_state_count(states_.size());
    return found->second;
  }

  const Nfa& nfa_;
  const std::vector<int32_t>& starts_;
  int32_t first_state_;
  std::vector<Neighbour> columns_;
  std::map<State, int32_t> numbers_;
  std::vector<const State*> states_;
  std::vector<int32_t> table_;
};

Tensor int32_vector(const std::vector<int32_t>& numbers) {
  return Tensor(DType::I32, {std::ssize(numbers)}, numbers.data(), nullptr).copy();
}

}  // namespace

RegexAutomaton automaton_for(std::span<const std::string> patterns) {
  std::vector<Regex> regexes;
  for (const std::string& pattern : patterns) regexes.push_back(parse_regex(pattern));
  Nfa nfa;
  std::vector<int> entries;
  for (const Regex& regex : regexes) entries.push_back(nfa.add(regex, Nfa::accepting));
  const std::vector<int32_t> starts = range_starts(nfa);
  return {int32_vector(starts), int32_vector(Dfa(nfa, starts, entries).table())};
}

}  // namespace ferrule::onnx
