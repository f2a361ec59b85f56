# `make sanitize` and `make fuzz` set this, with Clang as the compiler.
set(FERRULE_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined or thread")
if(FERRULE_SANITIZE)
  add_compile_options(-fsanitize=${FERRULE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # Generated code has no type signatures in front of its functions.
  add_compile_options(-fno-sanitize=function)
  # Python is not instrumented, so it has to preload the sanitizer as a shared library.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} --print-resource-dir OUTPUT_VARIABLE clang_resources
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  add_link_options(-fsanitize=${FERRULE_SANITIZE} -shared-libsan LINKER:-rpath,${clang_resources}/lib/linux)
endif()
