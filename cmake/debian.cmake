# The Debian packages that cpack makes: ferrule, and ferrule-onednn so that the first need not depend on oneDNN.
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "Ferrule's maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiles trained neural networks to native code")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(CPACK_DEBIAN_FERRULE_PACKAGE_NAME ferrule)
set(CPACK_DEBIAN_FERRULE_PACKAGE_SUGGESTS ferrule-onednn)
set(CPACK_DEBIAN_FERRULE_DESCRIPTION "The ferrule command, the runtime and compiler libraries, and their headers.")

set(CPACK_DEBIAN_ONEDNN_PACKAGE_DEPENDS "ferrule (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_ONEDNN_DESCRIPTION "The backend that offloads parts of a model to oneDNN.")

# Debian 12 has no cuDNN 9 that a package of that backend could depend on.
get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS)
list(REMOVE_ITEM CPACK_COMPONENTS_ALL cudnn)
include(CPack)
