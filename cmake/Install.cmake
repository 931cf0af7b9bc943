# The libraries, what find_package(Doppio) reads, and the manual. tools/ installs the programs.
set_target_properties(doppio_command_line PROPERTIES EXPORT_NAME command_line)
install(TARGETS doppio doppio_command_line EXPORT Doppio)
install(TARGETS doppio_blas doppio_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/doppio TYPE INCLUDE)
if(DOPPIO_HAS_CUDA)
  install(TARGETS doppio_cuda doppio_nccl DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
endif()

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Doppio)
install(EXPORT Doppio NAMESPACE Doppio:: FILE DoppioConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(DoppioConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/DoppioConfigVersion.cmake DESTINATION ${package_folder})

set(manual ${CMAKE_INSTALL_DATADIR}/doc/doppio)
install(FILES README.md CHANGELOG.md DESTINATION ${manual})
install(FILES LICENSE DESTINATION ${manual} RENAME copyright)
install(DIRECTORY docs DESTINATION ${manual})
# Not the examples' scripts, which work in a checkout, nor what those have made.
file(GLOB examples RELATIVE ${PROJECT_SOURCE_DIR} examples/README.md examples/*/*.prototxt
     examples/cluster/*)
list(REMOVE_ITEM examples examples/finetune/net.prototxt)
foreach(example ${examples})
  cmake_path(GET example PARENT_PATH folder)
  install(FILES ${example} DESTINATION ${manual}/${folder})
endforeach()
