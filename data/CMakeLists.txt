tk_library(data PUBLIC tk_core
           PRIVATE tk_s3 FastFloat::fast_float nlohmann_json::nlohmann_json PkgConfig::icu
                   PkgConfig::utf8proc PkgConfig::zstd ZLIB::ZLIB)

# The command carries the script that reads Parquet, so that it needs only a Python with pyarrow.
set(script ${PROJECT_SOURCE_DIR}/python/tensorkeep/_parquet_to_csv.py)
file(READ ${script} parquet_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
configure_file(text/parquet_script.cc.in parquet_script.cc @ONLY)
target_sources(tk_data PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/parquet_script.cc)
