# The backend "onednn". It is part of Ferrule's build where oneDNN is found, and also builds alone:
#
#   cmake -S backends/onednn -B build-onednn -DCMAKE_PREFIX_PATH="FERRULE_PREFIX;ONEDNN_PREFIX"
#   cmake --build build-onednn
cmake_minimum_required(VERSION 3.25)
project(ferrule_onednn LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  set(lack_is FATAL_ERROR)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  find_path(FERRULE_INCLUDE_DIR ferrule/plugin.h PATH_SUFFIXES include REQUIRED)
else()
  set(lack_is STATUS)
  set(FERRULE_INCLUDE_DIR ${ferrule_SOURCE_DIR}/include)
endif()

# Debian's CMake package of oneDNN insists on OpenCL's development files, which this does not need.
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(ONEDNN_LIBRARY dnnl)
if(ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  include(CheckCXXSourceCompiles)
  set(CMAKE_REQUIRED_INCLUDES ${ONEDNN_INCLUDE_DIR})
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles([[
    #include <oneapi/dnnl/dnnl.h>
    static_assert(DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 206);
    static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP);
    int main() {}
  ]] ONEDNN_IS_SUITABLE)
endif()
if(NOT ONEDNN_IS_SUITABLE)
  unset(ONEDNN_IS_SUITABLE CACHE)
  message(${lack_is} "The backend onednn needs oneDNN 2.6 or later, built with OpenMP (Debian: libdnnl-dev)")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp converters/*.cpp)
add_library(ferrule_onednn MODULE ${sources})
set_target_properties(ferrule_onednn PROPERTIES PREFIX "" OUTPUT_NAME onednn CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/backends)
target_compile_features(ferrule_onednn PRIVATE cxx_std_20)
target_compile_options(ferrule_onednn PRIVATE -fopenmp-simd)
target_include_directories(ferrule_onednn PRIVATE ${PROJECT_SOURCE_DIR} ${FERRULE_INCLUDE_DIR})
target_include_directories(ferrule_onednn SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
target_link_libraries(ferrule_onednn PRIVATE ${ONEDNN_LIBRARY})

if(TARGET ferrule_python)
  add_dependencies(ferrule_python ferrule_onednn)
  file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/python/ferrule/backends)
  file(CREATE_LINK ${CMAKE_BINARY_DIR}/backends/onednn.so ${CMAKE_BINARY_DIR}/python/ferrule/backends/onednn.so SYMBOLIC)
endif()
