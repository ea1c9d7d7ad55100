file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources eigen_kernels.cc)
add_library(tk_model STATIC ${sources})
target_link_libraries(tk_model PUBLIC tk_data)
tk_unite(tk_model)

# Eigen picks its instructions at compile time, so eigen_kernels.cc is compiled once for each CPU
# level. Each copy, and its Eigen, has a namespace of its own, or the linker would mix their inline
# functions. Each is optimized in every build, so that it inlines all that it uses of std.
function(tk_eigen_kernels level)
  set(target tk_model_${level})
  add_library(${target} OBJECT eigen_kernels.cc)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE TK_LEVEL=${level} Eigen=tensorkeep_eigen_${level})
  target_compile_options(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  target_sources(tk_model PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

if(TENSORKEEP_SANITIZE)
  tk_eigen_kernels(baseline -O1)
else()
  tk_eigen_kernels(baseline -O3)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    tk_eigen_kernels(avx2 -O3 -mavx2 -mfma)
    tk_eigen_kernels(avx512 -O3 -mavx512f -mavx512dq -mfma)
    target_compile_definitions(tk_model PRIVATE TK_WIDE_KERNELS)
  endif()
endif()
