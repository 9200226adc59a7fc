heddle_pytest(Structure)
