# The code generator comes in two parts. The layer ferrule_codegen is a stub, which loads the other part on first use.
# That part is ferrule_codegen_llvm (libferrule_codegen.so), built from src/codegen/llvm.
ferrule_layer(codegen USES loop runtime LIBRARIES ${CMAKE_DL_LIBS})
set_property(TARGET ferrule_codegen PROPERTY SOURCES ${PROJECT_SOURCE_DIR}/src/codegen/codegen.cpp)

# The stub looks beside the binary that it is linked into, so each folder of such binaries needs this.
function(ferrule_provide_codegen folder)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/libferrule_codegen.so ${folder}/libferrule_codegen.so SYMBOLIC)
endfunction()
