if(TARGET heddle-cli)
  heddle_pytest(CommandLine)
endif()
