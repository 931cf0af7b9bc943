# The vector kernels have one source and are compiled once for each instruction set; the program
# picks among them when it starts.
set(DOPPIO_BASELINE_LANES 4 CACHE STRING
    "Floats in a vector of the baseline kernels; 16 tests AVX-512's tile shapes on any CPU")

function(doppio_add_isa name lanes)
  add_library(doppio_simd_${name} OBJECT
    activations.cc channels.cc depthwise.cc depthwise_3x3.cc elementwise.cc gemm.cc layer_norm.cc
    lrn.cc packing.cc paired.cc point_products.cc pooling.cc resampling.cc softmax.cc table.cc
    update.cc winograd.cc)
  target_include_directories(doppio_simd_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(doppio_simd_${name} PRIVATE DOPPIO_ISA=${name} DOPPIO_LANES=${lanes})
  target_compile_options(doppio_simd_${name} PRIVATE
    $<IF:$<CONFIG:Debug>,-O1,-O3> -ffp-contract=fast -fno-math-errno -fno-exceptions -Wno-psabi
    ${ARGN})
  target_sources(doppio PRIVATE $<TARGET_OBJECTS:doppio_simd_${name}>)
endfunction()

set_source_files_properties(update.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

doppio_add_isa(baseline ${DOPPIO_BASELINE_LANES})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  doppio_add_isa(avx2 8 -mavx2 -mfma -mtune=haswell)
  set(avx512 -mavx512f -mavx512bw -mavx512vl -mfma -mtune=skylake-avx512)
  doppio_add_isa(avx512 16 ${avx512})
  doppio_add_isa(avx512_bf16 16 ${avx512} -mavx512bf16)
  target_sources(doppio PRIVATE dispatch_x86.cc)
else()
  target_sources(doppio PRIVATE dispatch_other.cc)
endif()
