find_package(GTest REQUIRED)
ferrule_provide_codegen(${CMAKE_CURRENT_BINARY_DIR})

# Each folder here tests the layer of the same name.
file(GLOB folders LIST_DIRECTORIES true CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders CMakeLists.txt)
foreach(layer IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  add_executable(${layer}_test ${sources})
  target_compile_options(${layer}_test PRIVATE -O0)  # They build much faster, and the code under test is optimised.
  target_link_libraries(${layer}_test PRIVATE ferrule_${layer} GTest::gmock GTest::gtest_main)
  add_test(NAME ${layer} COMMAND ${layer}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
