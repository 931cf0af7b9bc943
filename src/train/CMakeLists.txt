target_sources(doppio PRIVATE
  carried_state.cc check_training.cc data_positions.cc monitor.cc prefix_claim.cc rate_schedule.cc
  requests.cc rescue.cc resumption.cc run_identity.cc run_report.cc snapshot_choice.cc
  snapshot_content.cc snapshot_room.cc snapshots.cc solver_settings.cc standby.cc training_loop.cc
  training_state.cc)
