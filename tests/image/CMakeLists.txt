# test_buildah.py is left to the cluster suite: it needs buildah, a registry and root.
tk_test(image tk_launcher nlohmann_json::nlohmann_json)
add_dependencies(image_test tensorkeep)
target_compile_definitions(image_test PRIVATE TENSORKEEP_PROGRAM="$<TARGET_FILE:tensorkeep>"
                                              TENSORKEEP_VERSION="${PROJECT_VERSION}")
