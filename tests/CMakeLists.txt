find_package(GTest REQUIRED)
include(GoogleTest)

# Tests are long and run once: optimising them costs more time than it saves.
add_compile_options(-O0)

add_library(doppio_test_support STATIC support/process.cc support/store_builder.cc
                                       support/temp_dir.cc)
target_sources(doppio_test_support PRIVATE support/devices.cc support/net_harness.cc
                                           support/net_text.cc)
target_sources(doppio_test_support PRIVATE support/image_files.cc)
target_link_libraries(doppio_test_support PRIVATE JPEG::JPEG ZLIB::ZLIB)
target_include_directories(doppio_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(doppio_test_support PUBLIC doppio GTest::gmock)
target_compile_definitions(doppio_test_support PUBLIC
  DOPPIO_TOOLS_DIR="${PROJECT_BINARY_DIR}/tools" DOPPIO_MPIEXEC="${MPIEXEC_EXECUTABLE}"
  DOPPIO_SIMULATOR_DIR="$<$<BOOL:${DOPPIO_HAS_CUDA}>:${PROJECT_BINARY_DIR}/tests/sim>")
target_precompile_headers(doppio_test_support PRIVATE ${DOPPIO_COMMON_HEADERS} <gmock/gmock.h>)
doppio_compile_in_batches(doppio_test_support)

# For the tests that run `caffe` itself.
add_library(doppio_tiny_job STATIC support/hdf5_dataset.cc support/tiny_job.cc)
target_link_libraries(doppio_tiny_job PUBLIC doppio_test_support PRIVATE HDF5::HDF5)
target_precompile_headers(doppio_tiny_job REUSE_FROM doppio_test_support)
add_dependencies(doppio_tiny_job caffe)
doppio_compile_in_batches(doppio_tiny_job)

# doppio_add_test(NAME SOURCE...): one GoogleTest program, each of its cases a CTest test.
function(doppio_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE doppio_test_support GTest::gmock_main)
  target_precompile_headers(${name} REUSE_FROM doppio_test_support)
  cmake_language(EVAL CODE "cmake_language(DEFER CALL doppio_compile_in_batches ${name})")
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 600)
endfunction()

if(DOPPIO_HAS_CUDA)
  add_subdirectory(sim)
  add_subdirectory(gpu)
endif()
foreach(folder base format data graph layers plan device world comm report runtime train cli api tools
               python cluster)
  add_subdirectory(${folder})
endforeach()
