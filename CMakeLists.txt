cmake_minimum_required(VERSION 3.25)
# The hot code is generated, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags of a release build")
project(ferrule VERSION 0.1.0 LANGUAGES C CXX)

option(FERRULE_COMPILER "Build more than the runtime library" ON)
option(FERRULE_PYTHON "Build the Python package" ON)
option(FERRULE_TESTS "Build the C++ tests" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Most of a source's time goes on the headers that its neighbours read too, so sources are compiled in batches. Names
# in anonymous namespaces must therefore differ within a layer.
option(CMAKE_UNITY_BUILD "Compile sources in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)
find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, the copy of the source that pip builds shares this one's entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>
                    -fno-semantic-interposition)

find_package(Threads REQUIRED)
include(cmake/sanitizers.cmake)
include(cmake/layers.cmake)

# The layers, bottom up. A layer sees the headers of those it uses and no others.
ferrule_layer(base)
target_compile_definitions(ferrule_base PUBLIC FMT_SHARED)  # All layers share base's one copy of fmt.
ferrule_layer(os USES base LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
ferrule_layer(target USES os)
ferrule_layer(ffi USES os)
ferrule_layer(runtime USES ffi target)
include(cmake/runtime_library.cmake)
if(NOT FERRULE_COMPILER)
  include(cmake/install.cmake)
  return()
endif()
ferrule_layer(loop USES target)
ferrule_layer(script USES loop)
ferrule_layer(graph USES script ffi)
ferrule_layer(ops USES graph)
ferrule_layer(importers USES ops)
ferrule_layer(passes USES ops runtime)
ferrule_layer(bridges USES ops runtime)
ferrule_layer(schedule USES ops)
include(cmake/codegen.cmake)
ferrule_layer(driver USES importers passes bridges schedule codegen)
include(cmake/build_digest.cmake)
include(cmake/cli.cmake)
include(cmake/compiler_library.cmake)

add_executable(packed_call bench/packed_call.cpp)
target_link_libraries(packed_call PRIVATE ferrule_ffi)

if(FERRULE_PYTHON)
  add_subdirectory(python)
endif()
add_subdirectory(backends/onednn)
add_subdirectory(backends/cudnn)
include(cmake/install.cmake)

if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/cuda/emulator)
  add_subdirectory(tests/cuda/libraries)
  # They link only in the build that `make fuzz` sets up, but clang-tidy needs their commands in any.
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
endif()
