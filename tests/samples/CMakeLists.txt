heddle_pytest(Samples)
