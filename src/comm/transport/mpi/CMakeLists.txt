# Only this file sees MPI's headers, so building against another MPI compiles nothing else again.
add_library(doppio_mpi OBJECT mpi_communicator.cc)
target_include_directories(doppio_mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(doppio_mpi PRIVATE MPI::MPI_CXX fmt::fmt glog::glog)
target_sources(doppio PRIVATE $<TARGET_OBJECTS:doppio_mpi>)
target_link_libraries(doppio PRIVATE ${MPI_CXX_LIBRARIES})
