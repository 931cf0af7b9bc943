add_executable(team_driver team_driver.cc)
target_link_libraries(team_driver PRIVATE doppio)

doppio_add_test(comm_test collective_queue_test.cc team_test.cc)
add_dependencies(comm_test team_driver)
target_compile_definitions(comm_test PRIVATE TEAM_DRIVER="$<TARGET_FILE:team_driver>")
