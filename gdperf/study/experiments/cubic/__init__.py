"""Do ten times the features cost a thousand times the time?"""
