# Sets DOPPIO_HAS_CUDA if the toolkit, cuDNN and NCCL are all there.
option(DOPPIO_CUDA "Build the CUDA back end if its toolkit is found" ON)
set(DOPPIO_HAS_CUDA OFF)

set(missing "")
if(NOT DOPPIO_CUDA)
  set(missing "DOPPIO_CUDA is off")
else()
  find_package(CUDAToolkit 12 QUIET)
  if(NOT CUDAToolkit_FOUND)
    set(missing "no CUDA toolkit 12 or later")
  else()
    find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
    find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
    if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
      set(missing "no cuDNN 9")
    elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
      set(missing "no NCCL")
    endif()
  endif()
endif()

if(missing)
  message(STATUS "CUDA back end: not built (${missing})")
  return()
endif()

set(DOPPIO_HAS_CUDA ON)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "The CUDA compiler")
# The PTX for sm_90 serves later GPUs too.
set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPUs to compile for")
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
# The level is for the host's side, which only launches. nvcc always optimises the GPU's side fully.
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # nvcc knew C++20 before CMake knew that it did.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")

# The headers alone, so that tests can link the same objects with stand-ins for the libraries.
add_library(doppio_cuda_headers INTERFACE)
target_include_directories(doppio_cuda_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
