"""How many epochs, and how much time, does each accuracy take?"""
