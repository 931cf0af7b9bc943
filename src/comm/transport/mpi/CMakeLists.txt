# Only these two files see MPI's headers, so building against another MPI compiles nothing else again.
add_library(doppio_mpi MODULE mpi_module.cc)
add_library(doppio_mpi_of_build OBJECT mpi_of_build.cc)
foreach(target doppio_mpi doppio_mpi_of_build)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE MPI::MPI_CXX)
endforeach()
set_target_properties(doppio_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/src)

target_sources(doppio PRIVATE mpi_communicator.cc tcp_interfaces.cc
                              $<TARGET_OBJECTS:doppio_mpi_of_build>)
add_dependencies(doppio doppio_mpi)
