#include "cli/trace.h"

#include "cli/json.h"
#include "cli/write_file.h"

namespace ferrule::cli {

void write_trace(const std::string& path, const runtime::Description& description, const runtime::Profile& profile) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  Json events = Json::array();
  for (const runtime::StepCall& call : profile) {
    const runtime::Step& step = description.steps[call.step];
    if (step.kind.empty()) continue;
    std::vector<std::string> names;
    for (const int place : step.nodes) names.push_back(description.nodes[place].name);
    events.push_back({{"name", names.empty() || names.front().empty() ? step.kind : names.front()},
                      {"cat", step.kind},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", Microseconds(call.start - profile.front().start).count()},
                      {"dur", Microseconds(call.end - call.start).count()},
                      {"args", {{"nodes", names}, {"flops", step.flops}, {"bytes", step.bytes}}}});
  }
  write_file(path, json_text({{"traceEvents", events}}) + "\n");
}

}  // namespace ferrule::cli
