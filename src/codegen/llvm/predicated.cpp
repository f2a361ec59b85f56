#include "codegen/llvm/instructions.h"

#include <fmt/format.h>

namespace ferrule::codegen {
namespace {

constexpr unsigned global_address_space = 1;

/// The registers that hold a value. They are the first operands of the assembly, before the condition and the address.
class Words {
 public:
  explicit Words(loop::Type value) {
    const int bytes = value.lanes * static_cast<int>(bytes_of(value.dtype));
    type_ = bytes == 2 ? loop::Type(DType::U16) : loop::Type(DType::U32, bytes / 4);
  }

  loop::Type type() const { return type_; }
  /// `pattern` for each register, given its number, its bits and its constraint.
  std::string each(std::string_view pattern, std::string_view separator) const {
    std::vector<std::string> parts(type_.lanes);
    for (int i = 0; i < type_.lanes; ++i) {
      parts[i] = fmt::format(fmt::runtime(pattern), i, bits(), bits() == 16 ? 'h' : 'r');
    }
    return fmt::to_string(fmt::join(parts, separator));
  }
  std::string test() const { return fmt::format(".reg .pred p; setp.ne.b32 p, ${}, 0;", type_.lanes); }
  std::string address() const { return fmt::format("[${}]", type_.lanes + 1); }
  std::string suffix() const {
    return type_.is_vector() ? fmt::format(".v{}.b{}", type_.lanes, bits()) : fmt::format(".b{}", bits());
  }

 private:
  int bits() const { return bits_of(type_.dtype); }

  loop::Type type_;
};

std::vector<Value> with_place(const Ir& ir, std::vector<Value> operands, Value address, Value condition) {
  operands.push_back(ir.convert(LLVMZExt, condition, DType::I32));
  operands.push_back(
      LLVMBuildAddrSpaceCast(ir, address, LLVMPointerTypeInContext(ir.context(), global_address_space), ""));
  return operands;
}

}  // namespace

Value predicated_load(const Ir& ir, loop::Type type, Value address, Value condition) {
  const Words words(type);
  const bool is_vector = words.type().is_vector();
  std::vector<LLVMTypeRef> fields(words.type().lanes, ir.type(words.type().dtype));
  LLVMTypeRef result = is_vector ? LLVMStructTypeInContext(ir.context(), fields.data(), fields.size(), 0) : fields[0];
  const std::string text =
      fmt::format("{{ {} {} @p ld.global{} {{{}}}, {}; }}", words.test(), words.each("mov.b{1} ${0}, 0;", " "),
                  words.suffix(), words.each("${0}", ", "), words.address());
  Value loaded = ir.assembly(result, text, words.each("={2}", ",") + ",r,l", with_place(ir, {}, address, condition));
  if (is_vector) loaded = ir.from_lanes(words.type(), [&](int i) { return LLVMBuildExtractValue(ir, loaded, i, ""); });
  return ir.convert(LLVMBitCast, loaded, type);
}

void predicated_store(const Ir& ir, loop::Type type, Value address, Value condition, Value value) {
  const Words words(type);
  value = ir.convert(LLVMBitCast, value, words.type());
  std::vector<Value> stored(words.type().lanes);
  for (int i = 0; i < words.type().lanes; ++i) stored[i] = words.type().is_vector() ? ir.lane(value, i) : value;
  const std::string text = fmt::format("{{ {} @p st.global{} {}, {{{}}}; }}", words.test(), words.suffix(),
                                       words.address(), words.each("${0}", ", "));
  ir.assembly(LLVMVoidTypeInContext(ir.context()), text, words.each("{2}", ",") + ",r,l,~{memory}",
              with_place(ir, std::move(stored), address, condition));
}

}  // namespace ferrule::codegen
