# Parsers whose own folders would take minutes to instrument, with the files that they call.
set(borrowed cli/image/name.cc inference/grpc_request.cc inference/rest_request.cc
             inference/tensors.cc master/resume/job_record.cc master/resume/run_settings.cc
             master/runtime/script_file.cc master/state/stages/script.cc
             master/state/tasks/mode_rules.cc master/state/tasks/task_plan.cc
             master/state/tasks/task_queue.cc kubernetes/json.cc kubernetes/yaml.cc)
list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(tk_fuzzed STATIC ${borrowed})
target_link_libraries(tk_fuzzed PUBLIC tk_checkpoint tk_data tk_http tk_metrics tk_proto
                                       nlohmann_json::nlohmann_json
                                PRIVATE simdjson::simdjson yaml-cpp)
tk_unite(tk_fuzzed)

set(libraries tk_fuzzed tk_fault_file_system ZLIB::ZLIB)
if(TENSORKEEP_SANITIZE MATCHES "fuzzer")
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
  add_executable(fuzzer ${sources})
  target_link_libraries(fuzzer PRIVATE tk_test_support ${libraries})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  tk_unite(fuzzer)
  set(program fuzzer)
else()
  tk_test(fuzz ${libraries})
  set(program fuzz_test)
endif()
# Otherwise RocksDB and protobuf would call this program's slow copies of std::string's methods.
target_compile_options(${program} PRIVATE -fvisibility-inlines-hidden)
