# Makes the static library ferrule_<name> from src/<name>.
#
# The folder is reached through a link in an include directory of its own, so including a header of a layer that is
# not listed under USES fails to compile.
function(ferrule_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LIBRARIES")
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  set(headers ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${folder} ${headers}/${name} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    add_library(ferrule_${name} INTERFACE)
    list(TRANSFORM layer_USES PREPEND ferrule_)
    target_include_directories(ferrule_${name} INTERFACE ${headers} ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(ferrule_${name} INTERFACE ${layer_USES} ${layer_LIBRARIES})
    return()
  endif()
  list(TRANSFORM layer_USES PREPEND ferrule_)
  add_library(ferrule_${name} STATIC ${sources})
  target_include_directories(ferrule_${name} PUBLIC ${headers} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(ferrule_${name} PUBLIC ${layer_USES} ${layer_LIBRARIES})
endfunction()
