# One libFuzzer program for each parser: fuzz_onnx from onnx.cpp, and so on.
function(ferrule_fuzzer name layer)
  add_executable(fuzz_${name} ${name}.cpp main.cpp ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE ferrule_${layer})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -static-libsan)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_custom_target(fuzzers)
ferrule_fuzzer(onnx importers)
ferrule_fuzzer(paddle importers)
ferrule_fuzzer(pt2 importers)
ferrule_fuzzer(script script)
ferrule_fuzzer(text ops)
ferrule_fuzzer(artifact runtime)
# Taking this file spares building the whole compiler, on which the rest of its layer rests.
ferrule_fuzzer(npy runtime ${PROJECT_SOURCE_DIR}/src/arguments/npy.cpp)
target_include_directories(fuzz_npy PRIVATE ${PROJECT_BINARY_DIR}/layers/arguments)
