find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package is assembled here from links, so PYTHONPATH=build/python sees an edit at once.
set(package ${CMAKE_CURRENT_BINARY_DIR}/ferrule)
ferrule_provide_codegen(${package})
file(CREATE_LINK ${PROJECT_BINARY_DIR}/ferrule ${package}/ferrule SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ferrule
     ferrule/*.py ferrule/*.pyi ferrule/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH subpackage)
  file(MAKE_DIRECTORY ${package}/${subpackage})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ferrule/${module} ${package}/${module} SYMBOLIC)
endforeach()
# The native command hands `chat` over to this interpreter.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/interpreter.txt ${Python_EXECUTABLE})
# PyTorch finds the backend here as it does in an installed package. The name differs, lest pip take it for one.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/ferrule_build_tree-0.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: ferrule-build-tree\nVersion: 0\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nferrule = ferrule._torch.backend:compile_graph\n")
set(stand_in ${PROJECT_BINARY_DIR}/libferrule_onnxruntime.so)
file(CREATE_LINK ${stand_in} ${package}/libferrule_onnxruntime.so SYMBOLIC)
file(CREATE_LINK ${stand_in} ${package}/onnxruntime/capi/libonnxruntime.so.1 SYMBOLIC)
file(CREATE_LINK ${package}/_startup ${PROJECT_BINARY_DIR}/_startup SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
set_property(SOURCE bindings/module.cpp PROPERTY COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")

# Makes the module _core in `folder`. Further arguments are nanobind's options.
function(ferrule_python_module target folder)
  nanobind_add_module(${target} ${sources} NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_libraries(${target} PRIVATE ferrule_cli Python::NumPy)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/bindings/exports.map)
endfunction()

ferrule_python_module(ferrule_python ${package})

# The GPU bundle's module, for any version of Python. What differs between them is in the package nanobind-backend.
ferrule_python_module(ferrule_python_portable ${PROJECT_BINARY_DIR}/portable
                      BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11)
set_target_properties(ferrule_python_portable PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
add_dependencies(ferrule_python_portable ferrule_codegen_portable)

file(GLOB nanobind_license ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
set(nanobind_license ${nanobind_license} PARENT_SCOPE)
