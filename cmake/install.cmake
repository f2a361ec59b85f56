# What the wheel, `cmake --install` and the Debian package hold. docs/installing.md shows the layouts.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_custom_target(installables)
set(generated ${PROJECT_BINARY_DIR}/installing)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME ferrule)

# The notices of the libraries whose code is inside Ferrule's binaries, from where Debian keeps them.
set(notices ${PROJECT_BINARY_DIR}/licenses)
set(packages libfmt-dev libxxhash-dev libprotozero-dev libutfcpp-dev)
if(FERRULE_COMPILER)
  list(APPEND packages llvm-19-dev libzstd-dev libminizip-dev libcli11-dev nlohmann-json3-dev)
endif()
file(MAKE_DIRECTORY ${notices})
foreach(package IN LISTS packages)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${notices}/${package} ONLY_IF_DIFFERENT)
  endif()
endforeach()

# The command finds the code generator, the backends and what `ferrule exec` needs beside itself.
function(ferrule_install_compiler destination)
  add_dependencies(installables ferrule)
  install(TARGETS ferrule ferrule_codegen_llvm ferrule_onnxruntime ferrule_ort_api_library DESTINATION ${destination})
  foreach(backend onednn cudnn)
    if(TARGET ferrule_${backend})
      add_dependencies(installables ferrule_${backend})
      install(TARGETS ferrule_${backend} DESTINATION ${destination}/backends COMPONENT ${backend})
    endif()
  endforeach()
endfunction()

if(SKBUILD)
  # The wheel's build takes the .py files from the source tree.
  ferrule_install_compiler(ferrule)
  install(TARGETS ferrule_python DESTINATION ferrule)
  # onnxruntime-genai looks for the library there, and a wheel holds no links.
  install(PROGRAMS $<TARGET_FILE:ferrule_onnxruntime> DESTINATION ferrule/onnxruntime/capi RENAME libonnxruntime.so.1)
  install(DIRECTORY include DESTINATION ferrule)
  install(DIRECTORY ${notices} DESTINATION ferrule)
  install(FILES ${nanobind_license} DESTINATION ferrule/licenses RENAME nanobind OPTIONAL)
  return()
endif()

# Installs the symbolic link `folder`/`name`, which leads to `target`.
function(ferrule_install_link folder name target)
  file(MAKE_DIRECTORY ${generated})
  file(CREATE_LINK ${target} ${generated}/${name} SYMBOLIC)
  install(FILES ${generated}/${name} DESTINATION ${folder})
endfunction()

# Installs a library for find_package, as ferrule::<exported_name>.
function(ferrule_install_library target exported_name destination)
  add_dependencies(installables ${target})
  set_property(TARGET ${target} PROPERTY EXPORT_NAME ${exported_name})
  install(TARGETS ${target} EXPORT ferrule DESTINATION ${destination} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

function(ferrule_install_pkg_config name library description)
  file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/library.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(DIRECTORY ${notices} DESTINATION ${CMAKE_INSTALL_DOCDIR})

ferrule_install_library(ferrule_runtime_shared runtime ${CMAKE_INSTALL_LIBDIR})
ferrule_install_library(ferrule_runtime_static runtime_static ${CMAKE_INSTALL_LIBDIR})
# A project in C alone would not link these by itself.
target_link_libraries(ferrule_runtime_static INTERFACE $<INSTALL_INTERFACE:stdc++> $<INSTALL_INTERFACE:m>)
ferrule_install_pkg_config(ferrule-runtime ferrule_runtime "Runs compiled models")

if(FERRULE_COMPILER)
  # What loads the code generator lives with it in a folder of their own, and the usual places have links.
  set(home ${CMAKE_INSTALL_LIBDIR}/ferrule)
  ferrule_install_compiler(${home})
  ferrule_install_library(ferrule_shared compiler ${home})
  file(RELATIVE_PATH command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/ferrule/ferrule)
  ferrule_install_link(${CMAKE_INSTALL_BINDIR} ferrule ${command})
  foreach(name libferrule.so libferrule.so.${FERRULE_SOVERSION})
    ferrule_install_link(${CMAKE_INSTALL_LIBDIR} ${name} ferrule/${name})
  endforeach()
  install(DIRECTORY python/ferrule/_startup DESTINATION ${home} FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
  foreach(name libonnxruntime.so libonnxruntime.so.1)
    ferrule_install_link(${home} ${name} libferrule_onnxruntime.so)
  endforeach()
  ferrule_install_pkg_config(ferrule ferrule "Compiles and runs models")
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ferrule)
install(EXPORT ferrule NAMESPACE ferrule:: FILE ferrule-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${generated}/ferrule-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ferrule-config.cmake ${generated}/ferrule-config-version.cmake DESTINATION ${package_folder})

include(cmake/debian.cmake)
