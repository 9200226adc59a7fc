heddle_pytest(Programs)
# It takes over half of all the time, so it starts first.
set_tests_properties(Programs PROPERTIES COST 1000)
