# The disk cache tells one Ferrule from another by a digest of its sources. The command, the Python module and the
# library of one build then share their entries, which the build ids of their files would not allow.

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE sources ${root}/src/*)
  set(digests ${llvm_version})
  foreach(source IN LISTS sources)
    file(SHA256 ${source} digest)
    string(APPEND digests ${digest})
  endforeach()
  string(SHA256 digest ${digests})
  file(WRITE ${output} "#include <string_view>\n"
       "namespace ferrule::cache {\nstd::string_view build_digest() { return \"${digest}\"; }\n}\n")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*)
execute_process(COMMAND ${FERRULE_LLVM_CONFIG} --version OUTPUT_VARIABLE llvm_version OUTPUT_STRIP_TRAILING_WHITESPACE)
set(output ${PROJECT_BINARY_DIR}/build_digest.cpp)
add_custom_command(
  OUTPUT ${output}
  COMMAND ${CMAKE_COMMAND} -Droot=${PROJECT_SOURCE_DIR} -Dllvm_version=${llvm_version} -Doutput=${output}
          -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${sources}
  VERBATIM)
target_sources(ferrule_cache PRIVATE ${output})
