#pragma once

#include <span>
#include <unordered_map>

#include "schedule/storage.h"

namespace ferrule {

/// Writes a whole model as loop IR: the entry function, and through it every kernel.
class EntryWriter {
 public:
  EntryWriter(const Program& program, const Target& target, const ScheduleOptions& options);

  Schedule write() &&;

 private:
  void bind_inputs();
  /// Runs a region's nodes. Those results that have a place in `places` end up there.
  void write_region(const Region& region, std::span<const Place> places);
  void write_group(const Group& group);
  void write_structural(const Node& node);
  void call_kernel(const Group& group);
  void read_sizes(const Node& node);

  void enter_step(Step step);
  void check_requirements(const Node& node);
  /// Unless the condition holds, fails the run with an input error that is blamed on `origin`.
  void check(const loop::Expr& condition, const Origin& origin, std::string message, std::span<const Dim> values);
  /// Gives a symbol the value that a node has come up with, which must be within its bounds.
  void bind(const Dim& symbol, const loop::Expr& value, const Origin& origin);

  const Program& program_;
  const Target& target_;
  const ScheduleOptions& options_;

  Frame frame_;
  loop::Builder& code_ = frame_.code;
  WeightTable weights_;
  Storage storage_;
  std::vector<Step> steps_;
  std::vector<loop::Function> kernels_;
  std::unordered_map<std::string, std::string> kernel_names_;  ///< By the kernel's text.
};

}  // namespace ferrule
