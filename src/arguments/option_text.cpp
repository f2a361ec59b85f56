#include "arguments/option_text.h"

#include <algorithm>

#include "arguments/array_files.h"
#include "arguments/values.h"
#include "base/lists.h"
#include "base/near_matches.h"
#include "driver/builtins.h"
#include "os/fork.h"

namespace ferrule::arguments {
namespace {

using driver::Options;
using namespace driver::kinds;

std::optional<SizeRange> parse_range(const std::string& text) {
  if (text == "?") return std::nullopt;
  std::vector<int64_t> sizes;
  for (const std::string& part : split(text, ':')) sizes.push_back(parse_integer(part));
  if (sizes.empty() || sizes.size() > 3) {
    throw UsageError("expected SIZE, MIN:MAX, MIN:TYPICAL:MAX or ? for an axis, got \"" + text + "\"");
  }
  return SizeRange{sizes.front(), sizes.back(), sizes.size() == 3 ? std::optional(sizes[1]) : std::nullopt};
}

void add_shapes(Shapes::Type& shapes, const std::string& text) {
  for (const std::string& entry : split(text, ',')) {
    const size_t equals = entry.rfind('=');
    if (equals == std::string::npos) throw UsageError("expected a form like x=1x3x224x224, got \"" + entry + "\"");
    std::vector<std::optional<SizeRange>> shape;
    for (const std::string& axis : split(entry.substr(equals + 1), 'x')) shape.push_back(parse_range(axis));
    shapes[entry.substr(0, equals)] = std::move(shape);
  }
}

void add_names(std::vector<std::string>& names, const std::string& text) {
  for (std::string& name : split(text, ',')) names.push_back(std::move(name));
}

std::vector<std::string>& started(std::optional<std::vector<std::string>>& names) {
  return names ? *names : names.emplace();
}

driver::NamedInputs read_sample(const std::string& argument) {
  const NamedTensors tensors = read_arrays({argument});
  return {tensors.begin(), tensors.end()};
}

void add_backend_option(BackendOptions::Type& options, const std::string& text) {
  const size_t dot = text.find('.');
  const size_t equals = text.find('=');
  if (equals == text.npos || dot > equals) {
    throw UsageError("expected a form like openvino.device=GPU, got \"" + text + "\"");
  }
  options[text.substr(0, dot)][text.substr(dot + 1, equals - dot - 1)] = text.substr(equals + 1);
}

/// Adds the spelling of one option, as its kind reads text.
template <typename T>
class Speller {
 public:
  Speller(std::vector<OptionSpelling>& spellings, T Options::* member, const char* name, const char* help)
      : spellings_(spellings), member_(member), spelling_{.name = name, .help = help} {}

  // One that is on by default needs a value to turn it off.
  void spell(Flag) { parsed(Options().*member_ ? "true|false" : "", parse_boolean); }
  void spell(Count) { parsed("N", parse_count); }
  void spell(OptionalCount) { parsed("N", parse_count); }
  void spell(Integer) {
    parsed("N", [](Word text) { return parse_integer(text); });
  }
  void spell(Bytes) { parsed("N[K|M|G|T]", parse_bytes); }
  void spell(Real) { parsed("X", parse_real); }
  void spell(Text) { parsed("NAME", std::identity()); }
  void spell(PrecisionName) { parsed("float32|tf32|float16|bf16|auto", precision_named); }
  void spell(Names) { added("A,B", add_names); }
  void spell(PassNames) {
    added("A,B", [](T& names, Word text) { add_names(started(names), text); });
  }
  void spell(ValueNames) {
    repeated("NAME", [](T& names, Word text) { started(names).push_back(text); });
  }
  void spell(Shapes) {
    spelling_.help += ", as SIZE, MIN:MAX, MIN:TYPICAL:MAX or ?";
    added("NAME=AxB", add_shapes);
  }
  void spell(Samples) {
    files("FILE.npz", [](T& samples, Word text) { samples.push_back(read_sample(text)); });
  }
  void spell(Kernels) {
    files("FILE", [](T& scripts, Word text) { scripts.push_back(plugin_api::read_kernel_file(text)); });
  }
  void spell(Plugins) {
    files("FILE", [](T& /*nothing*/, Word text) { load_plugin(text); });
  }
  void spell(BackendOptions) { repeated("BACKEND.NAME=VALUE", add_backend_option); }
  void spell(CacheSwitch) {
    spelling_.may_name_file = true;
    add("true|false|FOLDER", [](Options& options, Word text) {
      options.cache = text != "false";
      options.cache_folder = text == "true" || text == "false" ? "" : text;
    });
  }
  void spell(CacheLocation) {}

 private:
  using Word = const std::string&;

  void add(Word placeholder, decltype(OptionSpelling::set) set) {
    spelling_.placeholder = placeholder;
    spelling_.set = std::move(set);
    spellings_.push_back(spelling_);
  }
  void added(Word placeholder, auto add_to) {
    add(placeholder, [member = member_, add_to](Options& options, Word text) { add_to(options.*member, text); });
  }
  void parsed(Word placeholder, auto parse) {
    added(placeholder, [parse](T& value, Word text) { value = parse(text); });
  }
  void repeated(Word placeholder, auto add_to) {
    spelling_.help += "; may be repeated";
    added(placeholder, add_to);
  }
  void files(Word placeholder, auto add_to) {
    spelling_.may_name_file = true;
    repeated(placeholder, add_to);
  }

  std::vector<OptionSpelling>& spellings_;
  T Options::* member_;
  OptionSpelling spelling_;
};

}  // namespace

const std::vector<OptionSpelling>& option_spellings() {
  const ForkDelay delay;
  static const auto& all = *[] {
    auto* spellings = new std::vector<OptionSpelling>;
#define FERRULE_OPTION(name, Kind, initial, scope, help) Speller(*spellings, &Options::name, #name, help).spell(Kind());
#include <ferrule/options.def>
#undef FERRULE_OPTION
    return spellings;
  }();
  return all;
}

void set_option(Options& options, const std::string& name, const std::string& text) {
  const std::vector<OptionSpelling>& all = option_spellings();
  const auto found = std::ranges::find(all, name, &OptionSpelling::name);
  if (found == all.end()) {
    std::vector<std::string> names(all.size());
    std::ranges::transform(all, names.begin(), &OptionSpelling::name);
    throw input_error("Ferrule has no option named \"{}\"{}", name, did_you_mean(name, names));
  }
  try {
    found->set(options, text);
  } catch (const Error& error) {
    throw error.at(fmt::format("the option {}", name));
  }
}

void load_plugin(const std::string& name) { driver::registry().get("plugin.load").call(name); }

}  // namespace ferrule::arguments
