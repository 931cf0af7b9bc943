doppio_add_test(plan_test includes_test.cc passes_test.cc verify_test.cc)
set_property(SOURCE includes_test.cc PROPERTY COMPILE_DEFINITIONS
             DOPPIO_SRC_DIR="${PROJECT_SOURCE_DIR}/src")
