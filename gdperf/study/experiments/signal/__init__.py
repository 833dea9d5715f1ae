"""How do the signal's position in the spectrum, and R², move the crossover?"""
