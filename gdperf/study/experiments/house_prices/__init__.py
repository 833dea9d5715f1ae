"""Every solver on House Prices, and on synthetic data for comparison."""
