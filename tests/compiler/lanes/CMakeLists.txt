heddle_pytest(Lanes)
