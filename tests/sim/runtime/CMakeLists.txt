target_sources(doppio_sim PRIVATE allocation.cc call.cc capture.cc copies.cc devices.cc events.cc
                                  graphs.cc heap.cc scheduler.cc streams.cc)
