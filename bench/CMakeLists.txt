# Benchmarks mean nothing under a sanitizer.
if(TENSORKEEP_SANITIZE)
  return()
endif()
find_package(benchmark REQUIRED)

add_executable(micro_bench optimizer_bench.cc table_bench.cc)
target_link_libraries(micro_bench PRIVATE tk_ps benchmark::benchmark_main)

# The floor gets every advantage: this CPU's instructions, and fused multiply-add.
add_executable(floor floor.cc)
target_compile_options(floor PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(floor PRIVATE Threads::Threads)

add_library(tk_bench_support STATIC harness.cc trainer.cc)
target_link_libraries(tk_bench_support PUBLIC tk_client tk_launcher
                                       PRIVATE nlohmann_json::nlohmann_json)

add_executable(standard_step standard_step.cc)
target_link_libraries(standard_step PRIVATE tk_bench_support absl::flags absl::flags_parse)
add_dependencies(standard_step floor tensorkeep)

add_subdirectory(drivers)

add_executable(checkpoint_bench checkpoint_bench.cc)
target_link_libraries(checkpoint_bench PRIVATE tk_bench_support tk_checkpoint absl::flags
                                               absl::flags_parse)
add_dependencies(checkpoint_bench tensorkeep)

foreach(name recovery_bench reshard_bench standby_bench)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE tk_bench_support absl::flags absl::flags_parse)
  add_dependencies(${name} tensorkeep)
endforeach()

add_executable(reader_bench reader_bench.cc)
target_link_libraries(reader_bench PRIVATE tk_data ZLIB::ZLIB absl::flags absl::flags_parse)

add_executable(spill_bench spill_bench.cc spill_peers.cc)
target_link_libraries(spill_bench PRIVATE tk_bench_support PkgConfig::rocksdb absl::flags
                                          absl::flags_parse)
add_dependencies(spill_bench tensorkeep)
