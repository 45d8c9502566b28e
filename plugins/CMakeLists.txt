cmake_minimum_required(VERSION 3.25)

# The compiler comes from PyPI's cuda-toolkit in the build environment, unless CUDACXX names one.
if(NOT DEFINED ENV{CUDACXX} AND NOT CMAKE_CUDA_COMPILER)
  find_program(CMAKE_CUDA_COMPILER nvcc
    PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES nvidia/cu13/bin NO_DEFAULT_PATH REQUIRED)
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH cuda_bin)
  # nvcc looks in lib64, and the packages install to lib.
  set(CMAKE_CUDA_FLAGS_INIT "-L\"${cuda_bin}/../lib\"")
endif()

# CUDAARCHS, which CMake reads itself, overrides this for a quick local build. Code for x.0 also
# runs on the later cards of its generation, and the PTX on those after 12.0.
if(NOT DEFINED ENV{CUDAARCHS} AND NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 90-real 100-real 110-real 120)
endif()

project(trtsurgeon_plugins LANGUAGES CXX CUDA)

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB ops CONFIGURE_DEPENDS ops/*.cpp)
add_library(trtsurgeon_plugins SHARED ${kernels} ${ops}
  tensorrt/layer.cpp tensorrt/adapter_v2.cpp tensorrt/adapter_v3.cpp
  tensorrt/library.cpp) # last: it registers what the ops' initializers have listed

# For `doctor`. What "all" and "all-major" mean is up to nvcc, so they stay as they are.
string(REPLACE native "${CMAKE_CUDA_ARCHITECTURES_NATIVE}" architectures "${CMAKE_CUDA_ARCHITECTURES}")
list(JOIN architectures "," architectures)
set_source_files_properties(tensorrt/library.cpp PROPERTIES
  COMPILE_DEFINITIONS "TRTSURGEON_ARCHITECTURES=\"${architectures}\"")

target_include_directories(trtsurgeon_plugins PRIVATE .)
target_include_directories(trtsurgeon_plugins SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_features(trtsurgeon_plugins PRIVATE cxx_std_20 cuda_std_17)
target_compile_options(trtsurgeon_plugins PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>
  # A fused multiply-add rounds differently from onnxruntime. Kernels ask for one where it is safe.
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
target_link_libraries(trtsurgeon_plugins PRIVATE ${CMAKE_DL_LIBS})
# Registries keep pointers into the library, so it is never unloaded.
target_link_options(trtsurgeon_plugins PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete")
set_target_properties(trtsurgeon_plugins PROPERTIES
  CUDA_RUNTIME_LIBRARY Static
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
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

install(TARGETS trtsurgeon_plugins rtx_alias LIBRARY DESTINATION trtsurgeon/lib)
