tk_library(monitor COLD PUBLIC tk_http tk_master tk_ps tk_worker
                        PRIVATE nlohmann_json::nlohmann_json OpenSSL::SSL prometheus-cpp::core)
target_compile_definitions(tk_monitor PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")

# The status page's files become strings, in a unit of their own so that an edit builds quickly.
foreach(asset index.html page.css chart.js page.js)
  file(READ page/${asset} ${asset})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${asset})
endforeach()
set(assets ${CMAKE_CURRENT_BINARY_DIR}/page_assets.cc)
configure_file(page/page_assets.cc.in ${assets} @ONLY)
target_sources(tk_monitor PRIVATE ${assets})
set_source_files_properties(${assets} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
