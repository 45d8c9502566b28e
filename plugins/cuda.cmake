# Chooses the CUDA compiler and the architectures. See docs/installing.md.

option(TRTSURGEON_FOLLOW_DRIVER "Compile a library that this machine's driver can run" ON)

# The newest CUDA that the driver runs, as 12060 for 12.6. Empty without a driver.
function(read_driver result)
  execute_process(
    COMMAND python3 -c [[
import ctypes
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(version.value or "", end="")]]
    OUTPUT_VARIABLE version ERROR_QUIET)
  set(${result} "${version}" PARENT_SCOPE)
endfunction()

function(is_cuda_12 result nvcc)
  execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(NOT version MATCHES "release 12\\.")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

if("$ENV{CUDACXX}" STREQUAL "" AND NOT CMAKE_CUDA_COMPILER)
  if(TRTSURGEON_FOLLOW_DRIVER)
    read_driver(driver)
  endif()
  if(driver AND driver LESS 13000)
    # PyPI has no nvcc for CUDA 12.
    find_program(CMAKE_CUDA_COMPILER nvcc
      PATHS /usr/local/cuda-12/bin /usr/local/cuda/bin VALIDATOR is_cuda_12)
    if(NOT CMAKE_CUDA_COMPILER)
      message(FATAL_ERROR
        "This machine's driver cannot run CUDA 13, and no nvcc for CUDA 12 was found. Get one with\n"
        "  conda create -p ~/cuda12 -c conda-forge cuda-nvcc-impl=12.6\n"
        "or, on a Jetson, `sudo apt install nvidia-jetpack`. Then install with\n"
        "  CUDACXX=~/cuda12/bin/nvcc pip install .\n"
        "To compile for another machine, which has CUDA 13, run\n"
        "  CMAKE_ARGS=-DTRTSURGEON_FOLLOW_DRIVER=OFF pip install .\n")
    endif()
  else()
    # From PyPI's cuda-toolkit, in the build environment.
    find_program(CMAKE_CUDA_COMPILER nvcc
      PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES nvidia/cu13/bin NO_DEFAULT_PATH REQUIRED)
    cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH cuda_bin)
    # nvcc looks in lib64, and the packages install to lib.
    set(CMAKE_CUDA_FLAGS_INIT "-L\"${cuda_bin}/../lib\"")
  endif()
endif()

# Those of our architectures that the compiler knows, and PTX for the cards after its last.
# CUDAARCHS, which CMake reads itself, overrides this.
if("$ENV{CUDAARCHS}" STREQUAL "" AND NOT CMAKE_CUDA_ARCHITECTURES)
  if(CMAKE_CUDA_COMPILER)
    set(nvcc "${CMAKE_CUDA_COMPILER}")
  else()
    get_filename_component(nvcc "$ENV{CUDACXX}" PROGRAM PROGRAM_ARGS ignored)
  endif()
  execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE known RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Cannot run '$ENV{CUDACXX}${CMAKE_CUDA_COMPILER}'. Set CUDACXX to an nvcc.")
  endif()
  # Code for x.0 also runs on the later cards of its generation, but not on a Jetson: 87 is Orin.
  foreach(architecture 75 80 86 87 90 100 110 120)
    if(known MATCHES "sm_${architecture}\n")
      list(APPEND chosen ${architecture}-real)
      set(last ${architecture})
    endif()
  endforeach()
  list(POP_BACK chosen)
  set(CMAKE_CUDA_ARCHITECTURES ${chosen} ${last})
endif()
