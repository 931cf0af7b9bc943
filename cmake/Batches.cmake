# The files of a folder instantiate much the same templates, so they are compiled as one batch.
# Their private names must therefore differ. A change compiles only its own folder again.
option(DOPPIO_BATCHES "Compile the files of each folder as one batch" ON)

# doppio_compile_in_batches(TARGET [EXCEPT REGEX] [COLD REGEX]), once the target has all its sources.
#
# Files whose path matches EXCEPT are compiled alone, and so are those with options of their own.
# Folders that match COLD are compiled with DOPPIO_COLD_OPTIONS.
function(doppio_compile_in_batches target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT;COLD" "")
  if(NOT DOPPIO_BATCHES)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  get_target_property(home ${target} SOURCE_DIR)
  get_target_property(output ${target} BINARY_DIR)

  set(kept "")
  set(folders "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${home} NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    _doppio_may_join_a_batch(joins ${target} ${path})
    if(NOT joins OR (arg_EXCEPT AND name MATCHES "${arg_EXCEPT}"))
      list(APPEND kept ${source})
      continue()
    endif()
    cmake_path(GET name PARENT_PATH folder)
    list(APPEND folders ${folder})
    list(APPEND files_of_${folder} ${path})
  endforeach()
  list(REMOVE_DUPLICATES folders)

  set(cold "")
  foreach(folder IN LISTS folders)
    string(MAKE_C_IDENTIFIER ${folder} stem)
    set(batch ${output}/${target}.batches/${stem}.cc)
    _doppio_write_batch(${batch} ${target} ${files_of_${folder}})
    if(arg_COLD AND folder MATCHES "${arg_COLD}")
      set_source_files_properties(${batch} TARGET_DIRECTORY ${target}
                                  PROPERTIES COMPILE_OPTIONS "${DOPPIO_COLD_OPTIONS}")
      list(APPEND cold ${batch})
    else()
      list(APPEND kept ${batch})
    endif()
  endforeach()
  # The linker keeps the first copy of each template, which must be an optimised one.
  set_property(TARGET ${target} PROPERTY SOURCES ${kept} ${cold})

  target_compile_options(${target} PRIVATE
    # GCC takes the files of a batch for headers.
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>
    # A batch includes its files by their full paths, which would tie ccache to one checkout.
    $<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>)
endfunction()

function(_doppio_may_join_a_batch result target path)
  set(${result} FALSE PARENT_SCOPE)
  if(NOT path MATCHES "\\.cc$")
    return()
  endif()
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS SKIP_PRECOMPILE_HEADERS)
    get_source_file_property(value ${path} TARGET_DIRECTORY ${target} ${property})
    if(value)
      return()
    endif()
  endforeach()
  set(${result} TRUE PARENT_SCOPE)
endfunction()

# _doppio_write_batch(BATCH TARGET FILE...). The batch is in the language of its files.
function(_doppio_write_batch batch target)
  set(files ${ARGN})
  list(SORT files)
  list(TRANSFORM files REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT ${batch} CONTENT "@text@" @ONLY)
  get_source_file_property(language ${ARGV2} TARGET_DIRECTORY ${target} LANGUAGE)
  if(language STREQUAL CUDA)
    set_source_files_properties(${batch} TARGET_DIRECTORY ${target} PROPERTIES LANGUAGE CUDA)
  endif()
endfunction()
