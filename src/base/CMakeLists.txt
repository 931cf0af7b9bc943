target_sources(doppio PRIVATE
  activity.cc buffer.cc error.cc logging.cc module.cc problems.cc progress.cc shape.cc text.cc trace.cc
  version.cc)
set_property(SOURCE version.cc TARGET_DIRECTORY doppio APPEND
             PROPERTY COMPILE_DEFINITIONS DOPPIO_VERSION="${PROJECT_VERSION}")
target_link_libraries(doppio PRIVATE ${CMAKE_DL_LIBS})
