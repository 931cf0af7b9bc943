file(GLOB sources CONFIGURE_DEPENDS *.cc)
target_sources(doppio PRIVATE ${sources})
set_property(SOURCE command_line.cc TARGET_DIRECTORY doppio APPEND
             PROPERTY COMPILE_DEFINITIONS DOPPIO_VERSION="${PROJECT_VERSION}")
