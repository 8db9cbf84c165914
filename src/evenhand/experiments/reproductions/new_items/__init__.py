"""The experiments of "Fairness among New Items in Cold Start Recommender Systems" (Zhu et al., SIGIR 2021)."""
