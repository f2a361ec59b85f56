// The tables of functions, and the statuses that they return.

#include <algorithm>
#include <array>
#include <utility>

#include "ffi/function.h"
#include "ort_api/calls.h"

namespace ferrule::ort_api {
namespace {

using sessions::Code;
using Slot = void (*)();

OrtStatus out_of_memory{static_cast<int>(Code::Fail), "out of memory"};

OrtStatus* make_status(OrtErrorCode code, FunctionRef<std::string()> message) noexcept try {
  return new OrtStatus{code, message()};
} catch (const std::exception&) {
  return &out_of_memory;
}

#define SERVED(name, ...) #name,
#define PLAIN(name, ...) #name,
#define RELEASE(type) "Release" #type,
#define IGNORED(name) #name,
#define UNSERVED(name) #name,
#define ZERO(name) #name,
constexpr auto slot_names = std::to_array<const char*>({
#include "ort_api/slots.def"
});
#undef SERVED
#undef PLAIN
#undef RELEASE
#undef IGNORED
#undef UNSERVED
#undef ZERO

/// A program that was built for a later release may copy or call slots past those that are known.
constexpr size_t slot_count = 768;

consteval size_t slot_of(std::string_view name) {
  size_t slot = 0;
  while (slot_names.at(slot) != name) ++slot;
  return slot;
}

/// A parameter as a C caller passes it.
template <typename T>
struct Parameter {
  using Raw = T;
  static bool is_missing(T value) {
    if constexpr (std::is_pointer_v<T>) return value == nullptr;
    return false;
  }
};

template <typename T>
struct Parameter<Nullable<T>> {
  using Raw = T*;
  static bool is_missing(T* /*value*/) { return false; }
};

void require_arguments(std::initializer_list<bool> are_missing) {
  const bool* first = std::ranges::find(are_missing, true);
  if (first != are_missing.end()) throw input_error("argument {} is null", first - are_missing.begin() + 1);
}

template <size_t slot, auto function>
struct Served;

template <size_t slot, typename... Parameters, void (*function)(Parameters...)>
struct Served<slot, function> {
  static OrtStatus* call(typename Parameter<Parameters>::Raw... arguments) noexcept try {
    require_arguments({Parameter<Parameters>::is_missing(arguments)...});
    function(Parameters{arguments}...);
    return nullptr;
  } catch (...) {
    return current_status(slot_names[slot]);
  }
};

template <typename Object>
void release(Object* object) noexcept {
  if constexpr (std::is_same_v<Object, OrtStatus>) {
    if (object == &out_of_memory) return;
  }
  delete object;
}

// The C ABI has the caller clean up its arguments, so a function that reads none can stand in any slot.

void* zero() noexcept { return nullptr; }

OrtStatus* refuse(size_t slot) noexcept {
  return make_status(static_cast<int>(Code::NotImplemented), [&] {
    if (slot < slot_names.size()) return fmt::format("{} is not served by Ferrule", slot_names[slot]);
    return fmt::format("function number {} of OrtApi is not served by Ferrule", slot);
  });
}

template <size_t slot>
OrtStatus* unserved() noexcept {
  return refuse(slot);
}

template <size_t slot>
OrtStatus* unserved_table() noexcept {
  return make_status(static_cast<int>(Code::NotImplemented),
                     [] { return fmt::format("the functions of {} are not served by Ferrule", slot_names[slot]); });
}

template <typename Function>
Slot as_slot(Function* function) {
  return reinterpret_cast<Slot>(function);
}

template <size_t... later>
std::array<Slot, slot_count> main_table(std::index_sequence<later...> /*unknown_slots*/) {
#define SERVED(name, ...) as_slot(Served<slot_of(#name), name>::call),
#define PLAIN(name, ...) as_slot(name),
#define RELEASE(type) as_slot(release<Ort##type>),
#define IGNORED(name) as_slot(zero),
#define UNSERVED(name) as_slot(unserved<slot_of(#name)>),
#define ZERO(name) as_slot(zero),
  return {
#include "ort_api/slots.def"
      as_slot(unserved<slot_names.size() + later>)...};
#undef SERVED
#undef PLAIN
#undef RELEASE
#undef IGNORED
#undef UNSERVED
#undef ZERO
}

/// Some bindings read such a table when they start, so it cannot be null.
template <typename Table, size_t slot>
const Table* refusing_table() {
  static const auto table = [] {
    std::array<Slot, 256> slots = {};
    slots.fill(as_slot(unserved_table<slot>));
    return slots;
  }();
  return reinterpret_cast<const Table*>(&table);
}

const void* table_for(uint32_t /*version*/) noexcept {
  static const auto table = main_table(std::make_index_sequence<slot_count - slot_names.size()>());
  return &table;
}

const char* version_text() noexcept { return sessions::served_release; }

}  // namespace

OrtStatus* current_status(const char* call) noexcept try { throw; } catch (const sessions::Failure& failure) {
  return make_status(static_cast<int>(failure.code), [&] { return fmt::format("{}: {}", call, failure.what()); });
} catch (const std::bad_alloc&) {
  return &out_of_memory;
} catch (...) {
  const Error error = ffi::current_error();
  return make_status(static_cast<int>(sessions::Failure::code_for(error.kind())),
                     [&] { return fmt::format("{}: {}", call, error.what()); });
}

OrtStatus* CreateStatus(OrtErrorCode code, const char* message) noexcept {
  return make_status(code, [&] { return std::string(message == nullptr ? "" : message); });
}

OrtErrorCode GetErrorCode(const OrtStatus* status) noexcept { return status == nullptr ? 0 : status->code; }
const char* GetErrorMessage(const OrtStatus* status) noexcept {
  return status == nullptr ? "" : status->message.c_str();
}
const char* GetBuildInfoString() noexcept { return "ORT Build Info: served by Ferrule " FERRULE_VERSION; }

const OrtCompileApi* GetCompileApi() noexcept { return refusing_table<OrtCompileApi, slot_of("GetCompileApi")>(); }
const OrtEpApi* GetEpApi() noexcept { return refusing_table<OrtEpApi, slot_of("GetEpApi")>(); }
const OrtInteropApi* GetInteropApi() noexcept { return refusing_table<OrtInteropApi, slot_of("GetInteropApi")>(); }
const OrtModelEditorApi* GetModelEditorApi() noexcept {
  return refusing_table<OrtModelEditorApi, slot_of("GetModelEditorApi")>();
}

/// What `OrtGetApiBase` returns, which src/preload asks for under this name.
extern "C" const void* ferrule_ort_api_base() {
  static constexpr struct {
    decltype(&table_for) get_api = table_for;
    decltype(&version_text) get_version_string = version_text;
  } base;
  return &base;
}

}  // namespace ferrule::ort_api
