#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

/// How `ferrule exec` reaches a command and all that it starts: through environment variables.
namespace ferrule::sessions {

/// Options of `load`, each as its name and its value in text.
using OptionTexts = std::vector<std::pair<std::string, std::string>>;

/// The variables to set, so that Python and native programs that use ONNX Runtime get Ferrule with these options.
std::map<std::string, std::string> environment_for(const OptionTexts& options, bool is_verbose);

/// What `ferrule exec` gave this process.
OptionTexts inherited_options();
bool is_verbose();

}  // namespace ferrule::sessions
