# They take over half of all the time, so they start first, on two cores.
heddle_pytest(Programs.0 --shard 0/2)
heddle_pytest(Programs.1 --shard 1/2)
set_tests_properties(Programs.0 Programs.1 PROPERTIES COST 1000)
