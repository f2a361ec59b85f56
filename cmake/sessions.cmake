# ONNX Runtime's interfaces on Ferrule: the sessions, the library that serves the C API, and the one that stands in for
# libonnxruntime and loads that.
find_package(nlohmann_json REQUIRED)
ferrule_layer(sessions USES tuning arguments LIBRARIES nlohmann_json::nlohmann_json)
ferrule_layer(ort_api USES sessions)
set_property(SOURCE src/ort_api/table.cpp PROPERTY COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")

add_library(ferrule_ort_api_library MODULE $<TARGET_OBJECTS:ferrule_ort_api> $<TARGET_OBJECTS:ferrule_ffi>)
set_target_properties(ferrule_ort_api_library PROPERTIES OUTPUT_NAME ferrule_ort_api LINKER_LANGUAGE CXX)
target_link_libraries(ferrule_ort_api_library PRIVATE ferrule_sessions)
target_link_options(ferrule_ort_api_library PRIVATE LINKER:--gc-sections LINKER:--no-undefined LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/runtime_api/exports.map)

# A program asks for its symbols with the version of the release that it was linked to. A symbol with no version
# satisfies it, but the loader still wants the version to be defined.
set(versions "")
foreach(major 1 2)
  foreach(minor RANGE 99)
    foreach(patch RANGE 9)
      string(APPEND versions "VERS_${major}.${minor}.${patch} {};\n")
    endforeach()
  endforeach()
endforeach()
file(CONFIGURE OUTPUT onnxruntime_versions.map CONTENT "${versions}")

add_library(ferrule_onnxruntime MODULE src/preload/preload.c)
set_target_properties(ferrule_onnxruntime PROPERTIES C_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
target_link_libraries(ferrule_onnxruntime PRIVATE ${CMAKE_DL_LIBS})
# Its dlopen needs a tail call in every kind of build, and any program must be able to load it.
target_compile_options(ferrule_onnxruntime PRIVATE -O2 -fno-sanitize=all)
target_link_options(ferrule_onnxruntime PRIVATE -fno-sanitize=all LINKER:-soname,libonnxruntime.so.1 LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_BINARY_DIR}/onnxruntime_versions.map)
add_dependencies(ferrule_onnxruntime ferrule_ort_api_library)
