#include "engine.h"

// Declared here and not linked, so that they bind to the OpenMP that oneDNN brings, which may not be the compiler's.
extern "C" {
int omp_get_max_threads();
void omp_set_num_threads(int count);
int omp_pause_resource_all(int kind);
}

namespace ferrule::onednn {
namespace {

/// Gives oneDNN a number of threads for a while. Idle OpenMP threads would spin for milliseconds on the cores that
/// Ferrule's workers need next, and only the environment can change that, so they are dismissed at the end.
class OpenMpTeam {
 public:
  explicit OpenMpTeam(int threads) : threads_(threads) { omp_set_num_threads(threads); }
  OpenMpTeam(const OpenMpTeam&) = delete;
  ~OpenMpTeam() {
    constexpr int omp_pause_soft = 1;
    if (threads_ > 1) omp_pause_resource_all(omp_pause_soft);
    omp_set_num_threads(previous_);
  }

 private:
  int previous_ = omp_get_max_threads();
  int threads_;
};

}  // namespace

Engine::Engine(Network network, int threads) : threads_(threads) {
  add_checks(network);
  fuse_post_ops(network);
  const OpenMpTeam team(threads);
  plan_ = make_plan(network);
  const Dims bytes{static_cast<int64_t>(plan_.scratch_bytes)};
  scratch_ = dnnl::memory({bytes, dnnl::memory::data_type::u8, dnnl::memory::format_tag::a}, cpu());
  for (const Call& call : plan_.calls) {
    Arguments& arguments = arguments_.emplace_back();
    for (const auto& [role, view] : call.arguments) arguments.emplace(role, handle_on(view));
  }
}

dnnl::memory Engine::handle_on(const View& view) {
  const Buffer& buffer = plan_.buffers[view.buffer];
  if (buffer.kind == Buffer::Kind::Constant) return {view.layout, cpu(), const_cast<void*>(buffer.constant.get())};
  if (buffer.kind == Buffer::Kind::Scratch) {
    return {view.layout, cpu(), static_cast<char*>(scratch_.get_data_handle()) + buffer.position};
  }
  return lent_.emplace_back(dnnl::memory(view.layout, cpu(), DNNL_MEMORY_NONE), view.buffer).first;
}

bool Engine::passes(const Check& check, const dnnl::memory& memory) {
  stream_.wait();
  return check.holds(static_cast<const float*>(memory.get_data_handle()), memory.get_desc().get_size() / sizeof(float));
}

bool Engine::run(std::span<void* const> inputs, std::span<void* const> outputs) {
  const OpenMpTeam team(threads_);
  for (const auto& [memory, index] : lent_) {
    const Buffer& buffer = plan_.buffers[index];
    memory.set_data_handle((buffer.kind == Buffer::Kind::Input ? inputs : outputs)[buffer.position]);
  }
  for (size_t index = 0; index < plan_.calls.size(); ++index) {
    const auto& action = plan_.calls[index].action;
    if (const Check* check = std::get_if<Check>(&action)) {
      if (!passes(*check, arguments_[index].at(DNNL_ARG_SRC))) return false;
    } else {
      std::get<dnnl::primitive>(action).execute(stream_, arguments_[index]);
    }
  }
  stream_.wait();
  return true;
}

}  // namespace ferrule::onednn
