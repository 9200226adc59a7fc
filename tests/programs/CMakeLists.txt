heddle_pytest(Programs)
