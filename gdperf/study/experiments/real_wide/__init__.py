"""Who wins on real data with many features, and from how many?"""
