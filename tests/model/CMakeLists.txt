tk_test(model tk_model)

if(TARGET tk_model_avx2)
  add_test(NAME model.KernelsShareNoCode
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh ${CMAKE_NM}
                   avx2 $<TARGET_OBJECTS:tk_model_avx2> avx512 $<TARGET_OBJECTS:tk_model_avx512>)
endif()
