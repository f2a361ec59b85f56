cmake_minimum_required(VERSION 3.25)
# The hot code is generated, so -O3 would only lengthen the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags of a release build")
project(ferrule VERSION 0.1.0 LANGUAGES C CXX)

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
find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, the copy of the source that pip builds shares this one's entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)

find_package(Threads REQUIRED)
include(cmake/sanitizers.cmake)
include(cmake/layers.cmake)

# The layers, bottom up. A layer sees the headers of those it uses and no others.
ferrule_layer(base)
target_compile_definitions(ferrule_base PUBLIC FMT_SHARED)  # All layers share base's one copy of fmt.
ferrule_layer(ffi USES base LIBRARIES ${CMAKE_DL_LIBS})
ferrule_layer(runtime USES ffi LIBRARIES Threads::Threads ${CMAKE_DL_LIBS})
ferrule_layer(loop USES base)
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

add_executable(packed_call bench/packed_call.cpp)
target_link_libraries(packed_call PRIVATE ferrule_ffi)

if(FERRULE_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)

if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()

if(FERRULE_SANITIZE MATCHES fuzzer)
  add_subdirectory(tests/fuzz)
endif()
