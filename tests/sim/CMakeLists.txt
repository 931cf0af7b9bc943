# Stand-ins for NVIDIA's libraries, and the GPU modules linked with them. None is ever installed.
add_library(doppio_sim SHARED)
target_include_directories(doppio_sim PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(doppio_sim PUBLIC doppio_cuda_headers PRIVATE fmt::fmt)
target_compile_options(doppio_sim PRIVATE -O2)

foreach(library runtime libraries nccl)
  add_subdirectory(${library})
endforeach()
