heddle_pytest(Backend)
