"""The scikit-learn estimators, which validate their inputs, call the numerical packages and store the result."""
