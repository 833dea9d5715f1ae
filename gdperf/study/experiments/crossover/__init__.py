"""Where does descent become faster than the normal equation?"""
