"""Records runs and comparisons in MLflow. No other package touches MLflow."""
