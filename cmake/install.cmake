# What `cmake --install`, the Debian package and the wheel hold.
include(GNUInstallDirs)

add_custom_target(installables)
add_dependencies(installables ferrule)

# Installs the notices of the libraries whose code is inside Ferrule's binaries, from where Debian keeps them.
function(ferrule_install_notices destination component)
  foreach(package IN LISTS ARGN)
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    install(FILES ${notice} DESTINATION ${destination} RENAME ${package} COMPONENT ${component} OPTIONAL)
  endforeach()
endfunction()
set(runtime_includes libfmt-dev libxxhash-dev)
set(compiler_includes llvm-19-dev libzstd-dev libminizip-dev libprotozero-dev libcli11-dev nlohmann-json3-dev)

if(SKBUILD)
  # The wheel's build takes the .py files from the source tree.
  install(TARGETS ferrule_python ferrule ferrule_codegen_llvm DESTINATION ferrule COMPONENT python)
  install(DIRECTORY include DESTINATION ferrule COMPONENT python)
  ferrule_install_notices(ferrule/licenses python ${runtime_includes} ${compiler_includes})
  return()
endif()
