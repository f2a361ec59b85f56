# The code generator comes in two parts. The layer ferrule_codegen is a stub, which loads the other part on first use.
# That part is ferrule_codegen_llvm (libferrule_codegen.so), built from src/codegen/llvm.
ferrule_layer(codegen USES loop runtime)
set_property(TARGET ferrule_codegen PROPERTY SOURCES ${PROJECT_SOURCE_DIR}/src/codegen/codegen.cpp)

# The stub looks beside the binary that it is linked into, so each folder of such binaries needs this.
function(ferrule_provide_codegen folder)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/libferrule_codegen.so ${folder}/libferrule_codegen.so SYMBOLIC)
endfunction()

set(FERRULE_LLVM_CONFIG llvm-config-19 CACHE STRING "The llvm-config of the LLVM and lld to build against")
foreach(place includedir libdir)
  execute_process(COMMAND ${FERRULE_LLVM_CONFIG} --${place} OUTPUT_VARIABLE llvm_${place}
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()
# LLVM is linked statically and trimmed. A compile then takes about 10 MB less memory and a little less time
# than with the shared library, and cannot meet another copy of LLVM in the process. lld asks for every target.
execute_process(COMMAND ${FERRULE_LLVM_CONFIG} --link-static --libs all-targets lto option passes
                OUTPUT_VARIABLE llvm_libraries COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(llvm_libraries UNIX_COMMAND ${llvm_libraries})

file(GLOB llvm_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/codegen/llvm/*.cpp)
add_library(ferrule_codegen_llvm MODULE ${llvm_sources})
target_include_directories(ferrule_codegen_llvm PRIVATE
                           ${PROJECT_BINARY_DIR}/layers/codegen ${PROJECT_BINARY_DIR}/layers/runtime)
target_include_directories(ferrule_codegen_llvm SYSTEM PRIVATE ${llvm_includedir})
# The GPU bundle's copy, linked as a wheel's is.
add_library(ferrule_codegen_portable MODULE EXCLUDE_FROM_ALL $<TARGET_OBJECTS:ferrule_codegen_llvm>)
set_target_properties(ferrule_codegen_portable PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/portable)

# A search path of its own would hide that of the program, which may bring a newer libstdc++.
foreach(library ferrule_codegen_llvm ferrule_codegen_portable)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ferrule_codegen LINKER_LANGUAGE CXX SKIP_BUILD_RPATH ON)
  target_link_directories(${library} PRIVATE ${llvm_libdir})
  target_link_libraries(${library} PRIVATE ferrule_loop lldELF lldCommon ${llvm_libraries} z libzstd.a Threads::Threads)
  target_link_options(${library} PRIVATE LINKER:--gc-sections LINKER:--no-undefined
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/codegen/llvm/exports.map)
endforeach()
# Packed relocations save a few megabytes and need glibc 2.36, which is too much to ask of other machines.
if(NOT SKBUILD)
  target_link_options(ferrule_codegen_llvm PRIVATE LINKER:-z,pack-relative-relocs)
endif()
add_dependencies(ferrule_codegen ferrule_codegen_llvm)
