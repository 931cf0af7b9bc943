# Stand-ins for NVIDIA's libraries, and the GPU modules linked with them. None is ever installed.
add_library(doppio_sim SHARED)
target_include_directories(doppio_sim PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(doppio_sim PUBLIC doppio_cuda_headers PRIVATE fmt::fmt)
target_compile_options(doppio_sim PRIVATE -O2)

foreach(library runtime libraries nccl)
  add_subdirectory(${library})
endforeach()
doppio_compile_in_batches(doppio_sim)

# The product's own host code and kernels. Point DOPPIO_MODULE_DIR at this folder to run on them.
add_library(doppio_cuda_simulated SHARED launch_on_host.cc ${DOPPIO_CUDA_KERNELS})
# A test leaves out the upload of the step's state on purpose, so its flags may be any byte.
target_compile_options(doppio_cuda_simulated PRIVATE -O1 -fno-sanitize=bool)
target_link_libraries(doppio_cuda_simulated PRIVATE doppio_cuda_host doppio_cuda_libraries
                                            PUBLIC doppio doppio_sim)
set_target_properties(doppio_cuda_simulated PROPERTIES OUTPUT_NAME doppio_cuda)
doppio_compile_in_batches(doppio_cuda_simulated)
