# libferrule: all that libferrule_runtime offers, and the compiler.
ferrule_layer(compiler_api USES tuning runtime_api)
ferrule_library(ferrule_shared SHARED ferrule $<TARGET_OBJECTS:ferrule_ffi> $<TARGET_OBJECTS:ferrule_compiler_api>
                $<FILTER:$<TARGET_OBJECTS:ferrule_runtime_api>,EXCLUDE,without_compiler>)
target_link_libraries(ferrule_shared PRIVATE ferrule_tuning)
