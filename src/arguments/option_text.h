#pragma once

#include <functional>
#include <string>
#include <vector>

#include "driver/options.h"

namespace ferrule::arguments {

/// How an option of `load` is given as text: as a flag of the command, or as a config entry of a session.
struct OptionSpelling {
  std::string name;
  std::string placeholder;  ///< Empty for a switch that is off by default, whose flag needs no value.
  std::string help;
  bool may_name_file = false;
  /// An option that is a list grows with each call.
  std::function<void(driver::Options&, const std::string&)> set;
};

const std::vector<OptionSpelling>& option_spellings();
/// Throws an input error that names the option.
void set_option(driver::Options& options, const std::string& name, const std::string& text);

void load_plugin(const std::string& name);

}  // namespace ferrule::arguments
