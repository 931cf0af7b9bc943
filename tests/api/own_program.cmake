# Builds the manual's program with a layer of its own against an installed Doppio, and runs it.
#
#   cmake [-DBUILD=FOLDER_TO_INSTALL_FIRST] -DPREFIX=FOLDER -DFOLDER=SCRATCH -P own_program.cmake
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${FOLDER} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${FOLDER})
file(READ ${CMAKE_CURRENT_LIST_DIR}/../../docs/guide/library.md manual)
string(REGEX MATCH "## Your own layers.*" manual "${manual}")
foreach(pair "cpp;main.cc" "cmake;CMakeLists.txt" "text;layer.txt")
  list(POP_FRONT pair language name)
  string(REGEX MATCH "```${language}\n([^`]*)```" block "${manual}")
  file(WRITE ${FOLDER}/${name} "${CMAKE_MATCH_1}")
endforeach()
file(READ ${FOLDER}/layer.txt layer)
file(WRITE ${FOLDER}/net.prototxt [[
layer { name: "x" type: "DummyData" top: "x"
        dummy_data_param { shape { dim: 2 } data_filler { value: 0.25 } } }
]] "${layer}" [[layer { name: "sum" type: "Reduction" bottom: "y" top: "sum" loss_weight: 1 }]])

if(BUILD)
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${PREFIX})
endif()
run(${CMAKE_COMMAND} -S . -B build -G Ninja -DCMAKE_PREFIX_PATH=${PREFIX})
run(${CMAKE_COMMAND} --build build)
execute_process(COMMAND build/my_caffe time --model=net.prototxt --iterations=1
                WORKING_DIRECTORY ${FOLDER} ERROR_VARIABLE log)
if(NOT log MATCHES "Initial loss: 0.958851")  # 2 sin(2 x 0.25)
  message(FATAL_ERROR "${log}")
endif()
