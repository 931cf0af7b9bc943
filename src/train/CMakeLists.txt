file(GLOB sources CONFIGURE_DEPENDS *.cc)
target_sources(doppio PRIVATE ${sources})
