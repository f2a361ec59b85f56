# Read by find_package(ferrule). It defines ferrule::runtime, ferrule::runtime_static and ferrule::compiler.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ferrule-targets.cmake)
