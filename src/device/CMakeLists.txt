add_subdirectory(cpu)
if(DOPPIO_HAS_CUDA)
  add_subdirectory(cuda)
endif()
