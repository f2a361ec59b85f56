#include <cstdint>

#include "base/error.h"
#include "fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    parse({reinterpret_cast<const char*>(data), size});
  } catch (const ferrule::Error& error) {
    if (error.kind() == ferrule::ErrorKind::Internal) throw;
  }
  return 0;
}
