target_sources(doppio PRIVATE
  control_groups.cc core_facts.cc core_policy.cc cores.cc environment.cc open_mpi.cc pinning.cc
  relaunch.cc topology.cc world.cc)
target_link_libraries(doppio PRIVATE OpenMP::OpenMP_CXX)
