"""What ships Understudy: the image, the chart and their test on real kubelets. Not in the wheel."""
