# Compiles the C and C++ blocks of docs/*.md, each as the body of a function that sees the names in
# doc_code.h. Whole programs, which have a <!-- from PATH --> mark, are left to doc_snippets.cmake.
cmake_minimum_required(VERSION 4.4)

set(flags_c -std=c99 -Wpedantic)
set(flags_cpp -std=c++17)
file(GLOB pages ${ROOT}/docs/*.md)
foreach(language c cpp)
  set(source "#include \"${CMAKE_CURRENT_LIST_DIR}/doc_code.h\"\n")
  set(count 0)
  foreach(page IN LISTS pages)
    file(READ ${page} rest)
    while(rest MATCHES "\n\n```${language}\n([^`]*)```(.*)")
      math(EXPR count "${count} + 1")
      string(APPEND source "\n/* ${page} */\nvoid block_${count}(void) {\n${CMAKE_MATCH_1}}\n")
      set(rest "${CMAKE_MATCH_2}")
    endwhile()
  endforeach()
  if(count EQUAL 0)
    message(FATAL_ERROR "Found no ${language} blocks")
  endif()
  message(STATUS "${count} ${language} blocks")
  file(WRITE doc_code.${language} "${source}")
  execute_process(COMMAND ${COMPILER_${language}} ${flags_${language}} -Wall -Wno-unused -Werror
                          -fsyntax-only -I${ROOT}/include doc_code.${language}
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()
