# The `ferrule` command.
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
# Statically, so that the wheel does not need it.
find_library(MINIZIP_LIBRARY NAMES libminizip.a minizip REQUIRED)

ferrule_layer(cli USES tuning LIBRARIES CLI11::CLI11 nlohmann_json::nlohmann_json ${MINIZIP_LIBRARY} z)
set_property(SOURCE src/cli/parser.cpp PROPERTY COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")
get_target_property(cli_sources ferrule_cli SOURCES)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
set_property(TARGET ferrule_cli PROPERTY SOURCES ${cli_sources})
include(cmake/embed.cmake)
file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/inspect/page/*)
ferrule_embed(ferrule_cli inspect_page ${page_files})

add_executable(ferrule src/cli/main.cpp)
target_link_libraries(ferrule PRIVATE ferrule_cli)
# Plugins find the C interface in the program that loads them.
target_link_options(ferrule PRIVATE LINKER:--export-dynamic-symbol=ferrule_*)
