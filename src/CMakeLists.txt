# One shared library, so that layers can register themselves and programs link quickly.
add_library(doppio SHARED)
target_include_directories(doppio PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(doppio PUBLIC doppio_proto fmt::fmt PkgConfig::GLOG PkgConfig::GFLAGS
                                    Threads::Threads)

foreach(folder base format data graph layers plan device world comm train cli api)
  add_subdirectory(${folder})
endforeach()
