target_sources(doppio PRIVATE
  control_groups.cc core_facts.cc core_policy.cc cores.cc environment.cc host_list.cc launchers.cc
  open_mpi.cc pinning.cc rank_table.cc rank_table_json.cc relaunch.cc route.cc slurm.cc
  text_file.cc topology.cc topology_file.cc world.cc)
target_link_libraries(doppio PRIVATE OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json)
target_sources(doppio PRIVATE launch_plan.cc mpirun_guard.cc supervisor.cc job_key.cc
                              mpirun_binding.cc wording.cc)
