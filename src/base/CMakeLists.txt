target_sources(doppio PRIVATE
  activity.cc buffer.cc error.cc logging.cc module.cc problems.cc shape.cc text.cc trace.cc)
target_link_libraries(doppio PRIVATE ${CMAKE_DL_LIBS})
