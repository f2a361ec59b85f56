# The `ferrule` command.
find_package(CLI11 REQUIRED)

ferrule_layer(cli USES sessions LIBRARIES CLI11::CLI11)
set_property(SOURCE src/cli/parser.cpp PROPERTY COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")
get_target_property(cli_sources ferrule_cli SOURCES)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
set_property(TARGET ferrule_cli PROPERTY SOURCES ${cli_sources})
include(cmake/embed.cmake)
file(GLOB page_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/inspect/page/*)
ferrule_embed(ferrule_cli inspect_page ${page_files})

add_executable(ferrule src/cli/main.cpp)
add_dependencies(ferrule ferrule_onnxruntime)
target_link_libraries(ferrule PRIVATE ferrule_cli)
# Plugins find the C interface in the program that loads them.
target_link_options(ferrule PRIVATE LINKER:--export-dynamic-symbol=ferrule_*)
