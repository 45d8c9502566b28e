cmake_minimum_required(VERSION 3.25)

include(cuda.cmake)
project(trtsurgeon_plugins LANGUAGES CXX CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is older than CUDA 12. Set CUDACXX to a newer nvcc.")
endif()
message(STATUS "CUDA ${CMAKE_CUDA_COMPILER_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu kernels/steps/*.cu kernels/steps/*.cpp)
file(GLOB ops CONFIGURE_DEPENDS ops/*.cpp chain/*.cpp)
add_library(trtsurgeon_plugins SHARED ${kernels} ${ops}
  deepstream/parser.cpp tensorrt/layer.cpp tensorrt/adapter_v2.cpp tensorrt/adapter_v3.cpp
  tensorrt/library.cpp) # last: it registers what the ops' initializers have listed

# For `doctor`. What "all" and "all-major" mean is up to nvcc, so they stay as they are.
string(REPLACE native "${CMAKE_CUDA_ARCHITECTURES_NATIVE}" architectures "${CMAKE_CUDA_ARCHITECTURES}")
list(JOIN architectures "," architectures)
set_source_files_properties(tensorrt/library.cpp PROPERTIES
  COMPILE_DEFINITIONS "TRTSURGEON_ARCHITECTURES=\"${architectures}\"")

# What `Engine.detect` runs around an engine. It is a library of its own because loading the other
# registers the plugins, which an engine that embeds them must do by itself.
add_library(trtsurgeon_frames SHARED
  frames/detect.cpp frames/fit.cu frames/gather.cu frames/outlines.cpp frames/to_rgb.cpp)

foreach(library trtsurgeon_plugins trtsurgeon_frames)
  target_include_directories(${library} PRIVATE .)
  target_include_directories(${library} SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_features(${library} PRIVATE cxx_std_20 cuda_std_17)
  target_compile_options(${library} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>
    # A fused multiply-add rounds differently from onnxruntime. Kernels ask for one where it is safe.
    # On aarch64 the host's compiler would make them too.
    $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>
    $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false -Xcompiler=-ffp-contract=off>)
  set_target_properties(${library} PROPERTIES
    CUDA_RUNTIME_LIBRARY Static CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
endforeach()

target_precompile_headers(trtsurgeon_plugins PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/ops/op.h>")
target_link_libraries(trtsurgeon_plugins PRIVATE ${CMAKE_DL_LIBS})
# Registries keep pointers into the library, so it is never unloaded.
target_link_options(trtsurgeon_plugins PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete")
set_target_properties(trtsurgeon_plugins PROPERTIES
  INSTALL_RPATH
    "$ORIGIN;$ORIGIN/../../tensorrt_libs;$ORIGIN/../../tensorrt_rtx_libs;$ORIGIN/../../tensorrt")

# An empty libtensorrt_rtx.so that needs libtensorrt_rtx.so.1; see provideRtxAlias.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(rtx_name_only SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(rtx_name_only PROPERTIES
  OUTPUT_NAME tensorrt_rtx SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY name_only)
add_library(rtx_alias SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(rtx_alias PROPERTIES OUTPUT_NAME tensorrt_rtx SKIP_BUILD_RPATH ON)
target_link_options(rtx_alias PRIVATE "LINKER:--no-as-needed")
target_link_libraries(rtx_alias PRIVATE rtx_name_only)

install(TARGETS trtsurgeon_plugins trtsurgeon_frames rtx_alias LIBRARY DESTINATION trtsurgeon/lib)
