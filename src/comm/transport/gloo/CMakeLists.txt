# Only this folder sees Gloo's headers.
add_library(doppio_gloo OBJECT gloo_communicator.cc gloo_transport.cc)
target_include_directories(doppio_gloo PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(doppio_gloo PRIVATE gloo::gloo fmt::fmt OpenMP::OpenMP_CXX)
target_sources(doppio PRIVATE $<TARGET_OBJECTS:doppio_gloo>)
target_link_libraries(doppio PRIVATE ${GLOO_LIBRARY})
