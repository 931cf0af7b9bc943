doppio_add_test(tools_test
  convert_imageset_test.cc data_tools_test.cc example_nets_test.cc example_scripts_test.cc
  extract_features_test.cc paths_test.cc)
target_link_libraries(tools_test PRIVATE doppio_tiny_job)
target_compile_definitions(tools_test PRIVATE DOPPIO_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(tools_test all_tools)

add_test(NAME GpuCheck.ReportsEveryFailure COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.sh)
add_test(NAME PredictStep.MatchesValuesWorkedByHand
         COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/predict_step_test.py)
add_test(NAME TestSummary.NamesSkipsAndFailures
         COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/test_summary_test.py)
