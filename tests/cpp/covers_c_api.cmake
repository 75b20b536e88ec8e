# Fails unless opt.hpp names every function of opt.h and OBJECT, the wrapper's test, calls it.
cmake_minimum_required(VERSION 4.4)

file(STRINGS ${INCLUDE_DIR}/optstep/opt.h declarations REGEX "^OPT_API ")
string(REGEX MATCHALL "opt_[a-z0-9_]+\\(" functions "${declarations}")
string(REPLACE "(" "" functions "${functions}")
if(NOT "opt_step" IN_LIST functions)
  message(FATAL_ERROR "Could not read the functions of opt.h")
endif()

file(READ ${INCLUDE_DIR}/optstep/opt.hpp wrapper)
execute_process(COMMAND ${NM} -u ${OBJECT} OUTPUT_VARIABLE called COMMAND_ERROR_IS_FATAL ANY)
foreach(function IN LISTS functions)
  if(NOT wrapper MATCHES "${function}[(,]")
    message(SEND_ERROR "opt.hpp does not wrap ${function}")
  elseif(NOT called MATCHES "${function}\n")
    message(SEND_ERROR "wrapper_test.cpp never reaches ${function}")
  endif()
endforeach()
