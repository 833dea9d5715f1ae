"""Where the speed comes from: one gradient, from Python loops to threads."""
