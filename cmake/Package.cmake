# `cpack` in the build folder makes doppio_VERSION_ARCH.deb, and with CUDA doppio-cuda_...deb.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME doppio)
set(CPACK_PACKAGE_CONTACT "The Doppio developers" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains Caffe nets on many cores and machines")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME doppio)
set(CPACK_DEBIAN_MAIN_DESCRIPTION
    "The caffe program and its tools, and the C++ library with its headers.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
# They have programs of the same names.
set(CPACK_DEBIAN_MAIN_PACKAGE_CONFLICTS "caffe, caffe-tools-cpu, caffe-tools-cuda")
# No library leads to mpirun.
if(MPI_CXX_LIBRARIES MATCHES "mpich")
  set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS mpich)
else()
  set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS openmpi-bin)
endif()

# NVIDIA's libraries are often installed without packages, so they are not insisted on.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME doppio-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The back end for NVIDIA's GPUs.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "doppio (= ${PROJECT_VERSION})")
set(cuda ${CUDAToolkit_VERSION_MAJOR})
set(CPACK_DEBIAN_CUDA_PACKAGE_RECOMMENDS
    "libcudnn9-cuda-${cuda}, libcublas-${cuda}-${CUDAToolkit_VERSION_MINOR}, libnccl2")

include(CPack)
