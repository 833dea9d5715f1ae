"""How descent works, on one feature of House Prices."""
