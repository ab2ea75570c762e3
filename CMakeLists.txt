# Builds the optional CUDA extension. setup.py runs this; CUDAARCHS overrides the architectures.
cmake_minimum_required(VERSION 3.24)

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # 90 includes PTX, which newer cards compile for themselves
endif()
project(gnnkernels LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

file(GLOB kernels CONFIGURE_DEPENDS csrc/*.cu)
pybind11_add_module(_C NO_EXTRAS csrc/bindings.cpp ${kernels})
target_compile_options(_C PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
install(TARGETS _C LIBRARY DESTINATION .)
