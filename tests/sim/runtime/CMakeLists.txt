target_sources(doppio_sim PRIVATE allocation.cc call.cc capture.cc copies.cc devices.cc events.cc
                                  graphs.cc heap.cc scheduler.cc streams.cc)

# Not doppio_add_test: that would link libdoppio.
add_executable(sim_runtime_test runtime_test.cc)
target_link_libraries(sim_runtime_test PRIVATE doppio_sim GTest::gmock_main)
gtest_discover_tests(sim_runtime_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                     PROPERTIES TIMEOUT 600)
