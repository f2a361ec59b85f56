#include "codegen/llvm/functions.h"

#include <array>
#include <utility>

#include "codegen/llvm/statements.h"
#include "loop/gpu.h"
#include "loop/walk.h"
#include "runtime/abi.h"

namespace ferrule::codegen {

using namespace loop;

namespace {

constexpr unsigned shared_address_space = 3;
constexpr std::string_view axis_names = "xyz";

/// The parameters that the runtime adds, ahead of the function's own.
enum HiddenParameter : uint8_t { FaultAddress, Step, HiddenCount };

/// Whether a statement could see, or spoil, the work of the launches before it.
bool touches_memory(const Stmt& stmt) {
  const Block block = {stmt};
  bool found = has_statement<Store, Check>(block);
  for_each_node(block, [&](const Expr& node) { found = found || node.operation() == Operation::Load; });
  return found;
}

void annotate(const Ir& ir, Value function, const std::string& key, int64_t value) {
  std::array parts = {LLVMValueAsMetadata(function), LLVMMDStringInContext2(ir.context(), key.data(), key.size()),
                      LLVMValueAsMetadata(ir.integer(DType::I32, value))};
  LLVMMetadataRef node = LLVMMDNodeInContext2(ir.context(), parts.data(), parts.size());
  LLVMAddNamedMetadataOperand(ir.module(), "nvvm.annotations", LLVMMetadataAsValue(ir.context(), node));
}

Value declare(const Ir& ir, const Function& source) {
  std::vector types = {ir.type(DType::Handle), ir.type(DType::I64)};
  for (const Expr& parameter : source.parameters) types.push_back(ir.type(parameter.type()));
  LLVMTypeRef signature = LLVMFunctionType(LLVMVoidTypeInContext(ir.context()), types.data(), types.size(), 0);
  Value function = LLVMAddFunction(ir.module(), source.name.c_str(), signature);
  add_attribute(ir, function, LLVMAttributeFunctionIndex, "nounwind");

  annotate(ir, function, "kernel", 1);
  const std::array<int64_t, 3> threads = block_size_of(source.body);
  for (size_t axis = 0; axis < threads.size(); ++axis) {
    annotate(ir, function, fmt::format("reqntid{}", axis_names[axis]), threads[axis]);
  }
  // Without it, ptxas may spill registers to fit more blocks on a multiprocessor.
  annotate(ir, function, "minctasm", 1);
  return function;
}

/// Emits what one thread runs.
class DeviceEmitter : public StmtEmitter {
 public:
  DeviceEmitter(const Ir& ir, const Function& source)
      : StmtEmitter(ir, declare(ir, source)), source_(source), threads_(block_size_of(source.body)) {}

  void emit_whole_function() {
    for (size_t i = 0; i < source_.parameters.size(); ++i) {
      expressions_.define(source_.parameters[i], parameter(HiddenCount + i));
    }
    emit_start(source_.body);
    await_earlier_launches();
    LLVMBuildRetVoid(ir_);
  }

 private:
  /// For a block that every thread runs. A launch may start before the one ahead of it has ended, and gets as far as it
  /// can without touching memory.
  void emit_start(const Block& block) {
    expressions_.in_scope([&] {
      for (const Stmt& stmt : block) {
        const auto* loop = std::get_if<For>(&stmt);
        const bool is_wrapper = loop != nullptr && is_for_all_threads(*loop);
        if (!has_waited_ && !is_wrapper && touches_memory(stmt)) await_earlier_launches();
        expressions_.forget();
        emit(stmt);
        if (has_waited_ && loop != nullptr && !is_bound(loop->kind)) admit_next_launch();
      }
    });
  }

  void await_earlier_launches() {
    if (!std::exchange(has_waited_, true)) on_hopper("griddepcontrol.wait");
  }

  /// It is called after the first loop, which is most of the work. Blocks that start sooner crowd onto the
  /// multiprocessors that happen to be idle.
  void admit_next_launch() {
    if (!std::exchange(has_admitted_next_, true)) on_hopper("griddepcontrol.launch_dependents");
  }

  void on_hopper(std::string_view instruction) const {
    ir_.assembly(LLVMVoidTypeInContext(ir_.context()), fmt::format("{}{};", abi::overlap_mark, instruction),
                 "~{memory}", {});
  }

  bool is_for_all_threads(const For& loop) const {
    return is_over_blocks(loop.kind) || (is_over_threads(loop.kind) && loop.end.is(threads_[axis_of(loop.kind)]));
  }

  void emit_prefetch(const Prefetch& prefetch) {
    ir_.assembly(LLVMVoidTypeInContext(ir_.context()), "prefetch.L2 [$0];", "l", {expressions_.emit(prefetch.pointer)});
  }

  void emit_for_machine(const Stmt& stmt) override {
    stmt.visit(Overloaded{
        [&](const For& loop) { emit_bound(loop); },
        [&](const Allocate& allocate) { allocate_shared(allocate); },
        [&](const Barrier&) { ir_.intrinsic("llvm.nvvm.barrier0", {}, {}); },
        [&](const WarpShuffle& shuffle) { emit_shuffle(shuffle); },
        [&](const WarpProduct& product) { emit_product(product); },
        [&](const Check& check) { unless(expressions_.emit(check.condition), [&] { emit_failure(check); }); },
        [&](const Prefetch& prefetch) { emit_prefetch(prefetch); },
        [](const auto&) { throw internal_error("a GPU cannot call anything"); },
    });
  }

  void emit_bound(const For& loop) {
    if (!is_bound(loop.kind)) throw internal_error("a GPU has no parallel loops but its blocks and threads");
    const bool is_thread = is_over_threads(loop.kind);
    const std::string special_register =
        fmt::format("llvm.nvvm.read.ptx.sreg.{}.{}", is_thread ? "tid" : "ctaid", axis_names[axis_of(loop.kind)]);
    Value position = ir_.convert(LLVMZExt, ir_.intrinsic(special_register, {}, {}), DType::I64);
    expressions_.in_scope([&] {
      expressions_.define(loop.variable, position);
      if (is_for_all_threads(loop)) return emit_start(loop.body);
      emit_if(ir_.compare(LLVMIntSLT, position, expressions_.emit_int64(loop.end)), loop.body, {});
    });
  }

  void allocate_shared(const Allocate& allocate) {
    LLVMTypeRef bytes = LLVMArrayType2(ir_.type(DType::U8), std::max<int64_t>(allocate.bytes, 1));
    Value memory = LLVMAddGlobalInAddressSpace(ir_.module(), bytes, "shared_memory", shared_address_space);
    LLVMSetInitializer(memory, LLVMGetUndef(bytes));
    LLVMSetLinkage(memory, LLVMInternalLinkage);
    LLVMSetAlignment(memory, widest_gpu_access);
    expressions_.define(allocate.pointer, LLVMConstAddrSpaceCast(memory, ir_.type(DType::Handle)));
  }

  void emit_shuffle(const WarpShuffle& shuffle) {
    Value all_lanes = ir_.integer(DType::I32, -1);
    Value last_lane = ir_.integer(DType::I32, warp_size - 1);
    Value value = expressions_.emit(shuffle.value);
    Value lane = ir_.convert(LLVMTrunc, expressions_.emit_int64(shuffle.lane), DType::I32);
    expressions_.define(shuffle.result,
                        ir_.intrinsic("llvm.nvvm.shfl.sync.idx.i32", {}, {all_lanes, value, lane, last_lane}));
  }

  /// An instruction takes two steps of two rows and a column. Those that follow each other have different sums.
  void emit_product(const WarpProduct& product) {
    const int64_t rows = product.rows();
    const int64_t columns = product.columns();
    const auto bits = [&](const Expr& factor) {
      return ir_.convert(LLVMBitCast, expressions_.emit(factor), DType::I32);
    };
    std::vector<Value> sums;
    for (const Expr& sum : product.sums) sums.push_back(expressions_.emit(sum));
    for (int64_t step = 0; step < product.steps; step += 2) {
      for (int64_t tile = 0; tile < rows / 2 * columns; ++tile) {
        const auto [pair, column] = std::div(tile, columns);
        const Expr* left = &product.left[step * rows + 2 * pair];
        const Expr* right = &product.right[step * columns + column];
        const auto sum = [&](int64_t i) -> Value& { return sums[(4 * pair + i) * columns + column]; };
        Value result = ir_.intrinsic("llvm.nvvm.mma.m16n8k8.row.col.tf32", {},
                                     {bits(left[0]), bits(left[1]), bits(left[rows]), bits(left[rows + 1]),
                                      bits(right[0]), bits(right[columns]), sum(0), sum(1), sum(2), sum(3)});
        for (unsigned i = 0; i < 4; ++i) sum(i) = LLVMBuildExtractValue(ir_, result, i, "");
      }
    }
    for (size_t i = 0; i < sums.size(); ++i) expressions_.assign(product.sums[i], sums[i]);
  }

  /// The thread then ends. Barriers do not wait for one that has.
  void emit_failure(const Check& check) {
    using abi::DeviceFault;
    const auto field = [&](size_t offset) { return ir_.element(DType::U8, parameter(FaultAddress), int64(offset)); };
    BasicBlock end = ir_.add_block("end");
    BasicBlock claim = ir_.add_block("claim");
    BasicBlock first = ir_.add_block("first");
    // The record is in the host's memory, where atomic operations are slow, and a million threads may fail.
    Value kind = field(offsetof(DeviceFault, kind));
    Value earlier = LLVMBuildLoad2(ir_, ir_.type(DType::I64), kind, "");
    LLVMSetVolatile(earlier, 1);
    LLVMBuildCondBr(ir_, ir_.compare(LLVMIntEQ, earlier, int64(0)), claim, end);

    ir_.move_to(claim);
    Value exchange = LLVMBuildAtomicCmpXchg(ir_, kind, int64(0), int64(static_cast<int64_t>(check.kind)),
                                            LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingMonotonic,
                                            /*SingleThread=*/0);
    LLVMBuildCondBr(ir_, LLVMBuildExtractValue(ir_, exchange, 1, ""), first, end);

    ir_.move_to(first);
    const size_t count = std::min(check.values.size(), DeviceFault().values.size());
    LLVMBuildStore(ir_, parameter(Step), field(offsetof(DeviceFault, step)));
    LLVMBuildStore(ir_, ir_.text(check.message), field(offsetof(DeviceFault, message)));
    LLVMBuildStore(ir_, int64(std::ssize(check.message)), field(offsetof(DeviceFault, message_bytes)));
    LLVMBuildStore(ir_, int64(count), field(offsetof(DeviceFault, value_count)));
    for (size_t i = 0; i < count; ++i) {
      Value value = expressions_.emit_int64(check.values[i]);
      LLVMBuildStore(ir_, value, field(offsetof(DeviceFault, values) + i * sizeof(int64_t)));
    }
    LLVMBuildBr(ir_, end);
    ir_.move_to(end);
    LLVMBuildRetVoid(ir_);
  }

  const Function& source_;
  const std::array<int64_t, 3> threads_;
  bool has_waited_ = false;
  bool has_admitted_next_ = false;
};

}  // namespace

void emit_device_function(const Ir& ir, const Function& function) {
  try {
    DeviceEmitter(ir, function).emit_whole_function();
  } catch (const Error& error) {
    throw error.at(fmt::format("generating code for {}", function.name));
  }
}

}  // namespace ferrule::codegen
