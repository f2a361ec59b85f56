# A stand-in for the CUDA driver. Only tests load it, and it is never installed.
set(folder ${PROJECT_BINARY_DIR}/cuda-emulator)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_emulator SHARED ${sources})
set_target_properties(cuda_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${folder})
target_link_libraries(cuda_emulator PRIVATE ferrule_script ferrule_codegen)
target_link_options(cuda_emulator PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A fortified longjmp refuses to change stacks.
set_property(SOURCE fiber.cpp PROPERTY COMPILE_OPTIONS -U_FORTIFY_SOURCE)
ferrule_provide_codegen(${folder})
