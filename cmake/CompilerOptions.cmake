if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

# The vector kernels ask for -O3 themselves; elsewhere it only lengthens the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Unoptimised and sanitized, the tests that train would take many minutes.
set(CMAKE_CXX_FLAGS_DEBUG "-Og -g1")

# Code that runs once in a job compiles a third faster at -Og. Clang would refuse the precompiled
# header then. Newer versions of GCC take it only with two options that their -O2 implies.
set(DOPPIO_COLD_OPTIONS "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  include(CheckCXXCompilerFlag)
  foreach(option -Og -munroll-only-small-loops -mvzeroupper)
    string(MAKE_C_IDENTIFIER HAS${option} is_known)
    check_cxx_compiler_flag(${option} ${is_known})
    if(${is_known})
      list(APPEND DOPPIO_COLD_OPTIONS $<$<CONFIG:Release>:${option}>)
    endif()
  endforeach()
endif()

# nvcc has options of its own.
function(doppio_add_cxx_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

doppio_add_cxx_options(-Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers)
if(DOPPIO_WERROR)
  doppio_add_cxx_options(-Werror)
endif()

if(DOPPIO_SANITIZE)
  doppio_add_cxx_options(-fsanitize=${DOPPIO_SANITIZE} -fno-sanitize-recover=all
                         -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${DOPPIO_SANITIZE})
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, checkouts in different places share the cache. Precompiled headers are
  # cached only with that sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE_PROGRAM})
  doppio_add_cxx_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()
