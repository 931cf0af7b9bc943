# Nine tenths of most files' compile time goes to their headers, so a folder's files are compiled a
# few at a time. Their private names must therefore differ.
option(DOPPIO_BATCHES "Compile the files of a folder in batches" ON)
set(DOPPIO_BATCH_FILES 8)

# doppio_compile_in_batches(TARGET [EXCEPT_REGEX]), once the target has all its sources.
function(doppio_compile_in_batches target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DOPPIO_BATCHES} UNITY_BUILD_MODE GROUP)
  # It takes the files of a batch for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  # A batch includes its files by their full paths, which would tie ccache to one checkout.
  target_compile_options(${target} PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
  get_target_property(sources ${target} SOURCES)
  get_target_property(home ${target} SOURCE_DIR)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${home} NORMALIZE)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    if(ARGC GREATER 1 AND name MATCHES "${ARGV1}")
      continue()
    endif()
    cmake_path(GET name PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(LENGTH files_of_${folder} count)
    list(APPEND files_of_${folder} ${name})
    math(EXPR batch "${count} / ${DOPPIO_BATCH_FILES}")
    set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                PROPERTIES UNITY_GROUP ${folder}_${batch})
  endforeach()
endfunction()
