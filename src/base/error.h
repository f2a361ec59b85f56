#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace ferrule {

/// The numbers are the codes of the C interface and never change.
enum class ErrorKind : int {
  Input = 1,        ///< The caller's inputs or options are wrong, bad indices included.
  Model = 2,        ///< The model is malformed.
  Unsupported = 3,  ///< The model is valid, and Ferrule cannot run it.
  Resource = 4,     ///< Memory, threads or files ran out.
  Cancelled = 5,
  Internal = 6,  ///< A fault in Ferrule.
};

/// A message reads "where: cause", with an optional second line "help: remedy".
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }
  /// The same error, said to have happened at `place`.
  Error at(std::string_view place) const { return {kind_, std::string(place) + ": " + what()}; }
  Error with_help(std::string_view remedy) const { return {kind_, what() + ("\n help: " + std::string(remedy))}; }

 private:
  ErrorKind kind_;
};

/// Makes errors of one kind from a format string: `throw model_error("rank {} is too high", rank)`.
struct ErrorMaker {
  ErrorKind kind;

  template <typename... Args>
  Error operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return {kind, fmt::format(format, std::forward<Args>(args)...)};
  }
};

inline constexpr ErrorMaker input_error{ErrorKind::Input};
inline constexpr ErrorMaker model_error{ErrorKind::Model};
inline constexpr ErrorMaker unsupported_error{ErrorKind::Unsupported};
inline constexpr ErrorMaker resource_error{ErrorKind::Resource};
inline constexpr ErrorMaker internal_error{ErrorKind::Internal};

}  // namespace ferrule
