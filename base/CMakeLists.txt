tk_library(base PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::time
                       absl::flat_hash_map absl::flat_hash_set absl::cleanup Threads::Threads
                PRIVATE TBB::tbb PkgConfig::utf8proc)

# This file is only TBB's templates, whose other half is in a library that ThreadSanitizer cannot
# see into. The loop bodies are in other files, and are checked.
if(TENSORKEEP_SANITIZE STREQUAL "thread")
  set_source_files_properties(parallel.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
endif()
